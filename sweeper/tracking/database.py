"""The MLflow database under --out, which can always be rebuilt from the store."""

import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

from mlflow import MlflowClient

IS_THE_USERS = """SELECT (EXISTS (SELECT * FROM runs) OR (SELECT count(*) FROM experiments) > 1)
    AND NOT EXISTS (SELECT * FROM tags WHERE key = 'sweeper.key')
    AND NOT EXISTS (SELECT * FROM experiment_tags WHERE key = 'sweeper.space')"""


def file_in(out: Path) -> Path:
    """It is `mlflow.db`, unless the user keeps a database of their own under that name."""
    usual, other = out / "mlflow.db", out / "mlflow.sweeper.db"
    with suppress(sqlite3.DatabaseError):
        if other.exists() or (usual.exists() and _ask(usual, IS_THE_USERS)):
            return other
    return usual


def uri_of(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def connect(out: Path, connection: str) -> tuple[MlflowClient, list[str]]:
    """A client of a sound database, and notes for the user. `connection` is a new name each time.

    MLflow stays connected to a URI for good, even when its file has been replaced. So each URI
    here ends in a query that SQLite ignores.
    """
    file, notes = file_in(out), []
    if file.name != "mlflow.db":
        notes.append(f"The mlflow.db in {out} is left alone. This sweep is tracked in {file.name}.")
    if file.exists():
        if _is_sound(file):
            with suppress(Exception):  # it is half made, or another release of MLflow has made it
                return MlflowClient(f"{uri_of(file)}?found={connection}"), notes
        names = (out / f"mlflow.damaged-{number}.db" for number in count(1))
        aside = file.rename(next(name for name in names if not name.exists()))
        notes.append(
            f"MLflow could not read its database, so it is rebuilt. The old one is {aside}"
        )
    # MLflow makes a database in dozens of steps, and cannot carry on after an interruption.
    (draft := out / ".mlflow.draft.db").unlink(missing_ok=True)
    MlflowClient(f"{uri_of(draft)}?draft={connection}")
    Path(f"{file}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file
    return MlflowClient(f"{uri_of(draft.rename(file))}?made={connection}"), notes


def _is_sound(file: Path) -> bool:
    try:
        return _ask(file, "PRAGMA quick_check(1)") == "ok"
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        raise


def _ask(file: Path, query: str) -> object:
    with closing(sqlite3.connect(file, timeout=30)) as database:
        return database.execute(query).fetchone()[0]
