"""Who is the user and who the assistant. A speaker has one role throughout a file."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from trainables.data.files.messages import Said, compared
from trainables.data.records import Dialog

NAMES = {
    "user": "user human customer client caller prompter",
    "assistant": "assistant bot chatbot agent advisor model gpt ai system",
}
_KNOWN = {name: role for role, names in NAMES.items() for name in names.split()}


def roles_of(dialogs: Iterable[Sequence[Said]], earlier: Mapping[str, str]) -> dict[str, str]:
    """The role of each speaker, by the name as it is written. `earlier` roles stand.

    Where the known names fill one role, the other names take the other, and where they fill both,
    the assistant's. Where none is known, the users are those who open most of their dialogs.
    """
    casts = [[s.speaker for s in said if s.speaker and not s.message.role] for said in dialogs]
    spelled = {name: compared(name) for name in dict.fromkeys(chain.from_iterable(casts))}
    known = _KNOWN | {compared(name): role for name, role in earlier.items()}
    given = {name: earlier.get(hashed(name)) or known.get(name) for name in set(spelled.values())}
    roles = {name: role for name, role in given.items() if role}
    others = set(spelled.values()) - roles.keys()
    if roles:
        users = set() if "user" in roles.values() else others
    else:
        users = _openers([[spelled[name] for name in cast] for cast in casts]) if others else set()
    roles |= {name: "user" if name in users else "assistant" for name in others}
    return {written: roles[name] for written, name in spelled.items()}


def hashed(speaker: str) -> str:
    """What stands for a speaker's name among the `earlier` roles of a file that quotes nobody."""
    return hashlib.sha256(compared(speaker).encode()).hexdigest()[:16]


def _openers(casts: Sequence[Sequence[str]]) -> set[str]:
    lead = Counter({name: 0 for cast in casts for name in cast})  # dialogs opened, less the others
    for cast in casts:
        if answering := set(cast[1:]) - set(cast[:1]):
            lead[cast[0]] += 1
            lead.subtract(answering)
    return {name for name in lead if lead[name] > 0} or {max(sorted(lead), key=lead.__getitem__)}


def with_roles(said: Sequence[Said], roles: Mapping[str, str]) -> Dialog:
    """A turn without a speaker answers the one before it, and the first is the user's."""
    messages, last = [], "assistant"
    for speaker, message in said:
        role = (
            message.role or roles.get(speaker) or ("user" if last == "assistant" else "assistant")
        )
        last = last if role == "system" else role
        messages.append(message._replace(role=role))
    return tuple(messages)
