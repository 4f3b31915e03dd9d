"""The command line: a file for each command. It is a client of `sweeper.api`."""

from sweeper.cli.app import main

__all__ = ["main"]
