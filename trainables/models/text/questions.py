"""Asking a model about a dialog. It imports no torch: the plan shows the prompt."""

from collections.abc import Sequence

from trainables.data.records import Dialog, dialog_of


def usual_question(answers: Sequence[str]) -> str:
    *others, last = answers
    choices = f"{', '.join(others)} or {last}" if others else last
    return f"Which describes the last message: {choices}?"


def asked(dialog: Dialog, question: str) -> Dialog:
    """One message of the user's that quotes the dialog, so that every chat template takes it."""
    lines = (f"{message.role.capitalize()}: {message.text}" for message in dialog)
    return dialog_of(["\n".join(lines) + f"\n\n{question}"])
