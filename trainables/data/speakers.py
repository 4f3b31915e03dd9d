"""Who says each turn of a user's chat log."""

from collections.abc import Sequence

from trainables.data.records import Chat, Message, messages_of

ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "prompter"), "user"),
    **dict.fromkeys(("assistant", "bot", "chatbot", "agent", "model", "gpt", "ai"), "assistant"),
}


def with_speakers(said: Sequence[tuple[str | None, str]]) -> tuple[str, ...]:
    """The turns, from each message's speaker and text. A system message's speaker is None.

    If any turn names no speaker, they alternate.
    """
    turns = tuple(text for name, text in said if name is not None)
    names = [name for name, _ in said if name is not None]
    usual = messages_of(turns)
    roles = iter(_roles(names) if all(names) else (message.role for message in usual))
    messages = [Message("system" if name is None else next(roles), text) for name, text in said]
    while messages[-1].role == "system":  # the model has read the current turn by then
        messages.pop()
    return turns if tuple(messages) == usual else Chat.of(messages)


def _roles(names: Sequence[str]) -> list[str]:
    """Where no name means the user, the first unknown one does. Other unknown ones answer."""
    known = {name: ROLES[name] for name in names if name in ROLES}
    if "user" not in known.values():
        known[next((name for name in names if name not in known), "")] = "user"
    return [known.get(name, "assistant") for name in names]
