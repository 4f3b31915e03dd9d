"""The error that the library raises for bad input. It ends a command with exit status 2."""

from trainables.passwords import hidden


class BadInput(Exception):
    """What stands in the way of any work: every problem found, each with its remedy."""

    def __init__(self, *problems: str) -> None:
        self.problems = list(dict.fromkeys(map(hidden, problems)))
        super().__init__("\n".join(self.problems))
