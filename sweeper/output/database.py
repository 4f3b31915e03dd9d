"""The MLflow database under --out, which can always be rebuilt from the store."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

from sweeper.output.destination import default_uri

_opened: set[Path] = set()  # by this process


def make_ready(out: Path) -> Path | None:
    """Set a damaged database aside, since it may hold the user's notes, and return where it is."""
    file = out / "mlflow.db"
    if file in _opened:
        _forget(default_uri(out))
    _opened.add(file)
    if not file.exists() or _is_sound(file):
        return None
    names = (out / f"mlflow.damaged-{number}.db" for number in count(1))
    return file.rename(next(name for name in names if not name.exists()))


def _is_sound(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(file, timeout=30)) as database:
            return database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        raise


def _forget(uri: str) -> None:
    """Drop MLflow's cached connections to `uri`.

    MLflow keeps its connections for the life of the process, and has no public way to drop them. In
    a notebook it would go on writing to a file that has since been deleted.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry

    TrackingStoreRegistry._get_store_with_resolved_uri.cache_clear()
    if engine := SqlAlchemyStore._engine_map.pop(uri, None):
        engine.dispose()
