"""A context that turns off other libraries' telemetry and diverts their messages to a log.

Everything is as it was afterwards, whether those libraries were imported before or meanwhile.
"""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


class _WithoutPasswords(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return hidden(super().format(record))


@contextmanager
def quiet(log: Path | None = None) -> Iterator[None]:
    """What the libraries log or warn of goes to `log`, or nowhere."""
    from huggingface_hub import constants
    from tqdm import tqdm

    handler = logging.FileHandler(log or os.devnull, encoding="utf-8")
    handler.setFormatter(_WithoutPasswords("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    usual, with_bar = logging.Logger.callHandlers, tqdm.__init__

    # Each library sets up handlers when it is imported, so replacing handlers would come too soon.
    def divert(logger: logging.Logger, record: logging.LogRecord) -> None:
        if logger.name.partition(".")[0] in LOGGERS:
            handler.handle(record)
        else:
            usual(logger, record)

    def show(message: Any, category: Any, file: str, line: int, *_: Any, **__: Any) -> None:
        logging.getLogger("py.warnings").warning(
            warnings.formatwarning(message, category, file, line)
        )

    def without_bar(*arguments: Any, **options: Any) -> None:
        """Disable the progress bars that transformers and the Hub draw for each model."""
        with_bar(*arguments, **options | {"disable": True})

    with ExitStack() as stack:
        stack.callback(handler.close)
        stack.enter_context(mock.patch.dict(os.environ, NO_TELEMETRY))
        stack.enter_context(mock.patch.object(constants, "HF_HUB_DISABLE_TELEMETRY", True))
        stack.enter_context(mock.patch.object(logging.Logger, "callHandlers", divert))
        stack.enter_context(mock.patch.object(warnings, "showwarning", show))
        stack.enter_context(mock.patch.object(tqdm, "__init__", without_bar))
        yield
