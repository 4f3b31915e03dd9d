"""The error that ends a command with exit status 2."""


class BadInput(Exception):
    """What stands in the way of any work: every problem found, each with its remedy."""

    def __init__(self, *problems: str) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))
