"""Who says each turn of a user's chat log."""

from collections.abc import Iterator, Sequence

from trainables.data.records import (
    OTHER_SPEAKER,
    Dialog,
    Message,
)

ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "prompter"), "user"),
    **dict.fromkeys(("assistant", "bot", "chatbot", "agent", "model", "gpt", "ai"), "assistant"),
}


def with_speakers(said: Sequence[tuple[str | None, str]]) -> Dialog:
    """The dialog, from each message's speaker and text. A system message's speaker is None."""
    roles = _roles([name for name, _ in said if name is not None])
    messages = [Message("system" if name is None else next(roles), text) for name, text in said]
    while messages[-1].role == "system":  # the model has read the current turn by then
        messages.pop()
    return tuple(messages)


def _roles(names: Sequence[str]) -> Iterator[str]:
    """The role of each speaker: `user` or `assistant`.

    If no name is known to mean the user, the first unknown name does. Other unknown names are the
    assistant.

    A turn without a name gets the opposite role of the turn before it.
    """
    known = {name: ROLES[name] for name in names if name in ROLES}
    if "user" not in known.values():
        known[next((name for name in names if name and name not in known), "")] = "user"
    role = "assistant"
    for name in names:
        role = known.get(name, "assistant") if name else OTHER_SPEAKER[role]
        yield role
