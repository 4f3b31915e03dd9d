"""Keeping the password of a URI out of messages and logs."""

import re

_IN_URI = re.compile(r"(://[^\s/:@]*:)\S+(?=@)|([?&;](?:password|pwd)=)[^\s&;]+", re.IGNORECASE)


def hidden(text: str) -> str:
    return _IN_URI.sub(r"\1\2***", text)
