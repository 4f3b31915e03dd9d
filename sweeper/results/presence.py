"""Which sweeps are using a store, so that `clean` from another output folder can tell."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainables.jobs import digest
from trainables.store.entries import Store

STAGE = "running"
SECONDS_BETWEEN_SIGNS = 30
SECONDS_OF_SILENCE = 600  # after which a sweep is taken to have been killed

log = logging.getLogger(__name__)


@contextmanager
def announced(store: Store, out: Path) -> Iterator[None]:
    """Mark the store as in use by this sweep.

    The store may be on S3, where nothing can be locked, so a thread writes a heartbeat entry.
    """
    own, ended = Store(store.uri), threading.Event()  # a store of its own, for the thread

    def sign() -> None:
        own.put(_key(out), {"folder": f"{socket.gethostname()}:{out}", "time": time.time()})

    def keep_signing() -> None:
        while not ended.wait(SECONDS_BETWEEN_SIGNS):
            try:
                sign()
            except Exception:  # the jobs will meet the same trouble, and report it
                log.exception("The store could not be told that this sweep is still running")

    sign()
    (thread := threading.Thread(target=keep_signing, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with suppress(OSError):
            own.remove(_key(out))
        own.close()


def others(store: Store, out: Path) -> list[str]:
    """The other output folders whose sweeps have a recent heartbeat."""
    signs = [store.result(key) for key in store.entries(STAGE) if key != _key(out)]
    since = time.time() - SECONDS_OF_SILENCE
    return [sign["folder"] for sign in signs if sign and sign["time"] > since]


def _key(out: Path) -> str:
    return f"{STAGE}/{digest([socket.gethostname(), str(out)])}"
