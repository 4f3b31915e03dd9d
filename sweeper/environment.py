"""A context that turns off other libraries' telemetry and diverts their messages to a log.

Everything is as it was afterwards, whether those libraries were imported before or meanwhile.
"""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from trainables.passwords import hidden

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
LOGGERS = (
    *("sweeper", "trainables", "ray", "optuna", "mlflow", "alembic", "urllib3", "matplotlib"),
    *("torch", "transformers", "huggingface_hub", "accelerate", "datasets", "py"),
)
WITH_BARS = ("transformers.utils.logging", "datasets")  # the modules that have a switch for them


class _WithoutPasswords(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return hidden(super().format(record))


@contextmanager
def quiet(log: Path | None = None) -> Iterator[None]:
    """What the libraries log or warn of goes to `log`, or nowhere, and they draw no bars."""
    from huggingface_hub import constants

    with (
        mock.patch.dict(os.environ, NO_TELEMETRY),
        mock.patch.object(constants, "HF_HUB_DISABLE_TELEMETRY", True),  # it has no switch
        _logging_to(log),
        _without_bars(),
    ):
        yield


@contextmanager
def _logging_to(log: Path | None) -> Iterator[None]:
    handler = logging.FileHandler(log or os.devnull, encoding="utf-8")
    handler.setFormatter(_WithoutPasswords("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    usual, show = logging.getLogRecordFactory(), warnings.showwarning

    # Each library adds handlers when it is imported, so replacing handlers would come too soon.
    def diverted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = usual(*arguments, **options)
        if str(record.name).partition(".")[0] in LOGGERS:
            handler.handle(record)
            record.levelno = logging.NOTSET - 1  # below the level of any other handler
        return record

    logging.setLogRecordFactory(diverted)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(warnings.showwarning is show)  # as the program had it
        logging.setLogRecordFactory(usual)
        handler.close()


@contextmanager
def _without_bars() -> Iterator[None]:
    """transformers takes seconds to import. If that comes later, it copies the Hub's switch."""
    from huggingface_hub.utils import disable_progress_bars

    def imported() -> set[Any]:
        return {sys.modules[name] for name in WITH_BARS if name in sys.modules}

    were_off = {library for library in imported() if not library.is_progress_bar_enabled()}
    with disable_progress_bars():
        for library in imported():
            library.disable_progress_bar()
        try:
            yield
        finally:
            for library in imported() - were_off:
                library.enable_progress_bar()
