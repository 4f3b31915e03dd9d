"""Keeping the password or the token of a URI out of messages, logs and files."""

import re

_IN_URI = re.compile(
    r"(://[^\s/:@]*:)\S+(?=@)|([?&;][\w-]*(?:password|pwd|token|secret|key|sig|signature)=)[^\s&;]+",
    re.IGNORECASE,
)


def hidden(text: str) -> str:
    return _IN_URI.sub(r"\1\2***", text)
