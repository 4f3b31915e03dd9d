"""The command line: a file for each command. It is a client of `sweeper.api`.

A command imports what is slow only when it runs, so that --help answers at once.
"""

from sweeper.cli import (  # noqa: F401
    clean,
    data,
    doctor,
    export,
    predict,
    report,
    spaces,
    status,
    sweep,
    ui,
)
from sweeper.cli.app import main

__all__ = ["main"]
