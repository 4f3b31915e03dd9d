"""The program that the commands join, the flags that they share, and how an error ends it."""

import atexit
import errno
import gc
import os
import signal
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, NoReturn

from cyclopts import App, CycloptsError, Parameter

from sweeper.environment import NO_TELEMETRY
from sweeper.errors import BadInput
from sweeper.report.text.escaping import shown
from trainables.data.records import DataError
from trainables.store.entries import StoreError, is_full_disk

RUNS = Path("runs")

DataDir = Annotated[Path | None, Parameter(env_var="SWEEPER_DATA_DIR")]
Text = Annotated[bool | None, Parameter(negative="--no-text")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Cell:
    """The flags that single out a cell."""

    model: str | None = None
    dialog_training: str | None = None
    task: str | None = None
    method: str | None = None
    representation: str | None = None
    perturbation: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {axis: value for axis, value in asdict(self).items() if value is not None}


ANY_CELL = Cell()

app = App(
    name="sweeper",
    help="Fine-tune dialog models, freeze them and probe what they understand.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    version_flags=(),
    suppress_keyboard_interrupt=False,
)


def main() -> NoReturn:
    os.environ.update(NO_TELEMETRY)
    # By default torch's threads spin while they wait for each other, which is several times slower
    # if another program holds one of the cores. OpenMP reads this when torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # The libraries make millions of objects, and Python would spend seconds searching them for
    # cycles, both while it imports and when it exits.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background process starts deaf to SIGINT
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(app(exit_on_error=False) or 0)
    except CycloptsError:  # it has printed its own message
        sys.exit(2)
    except (BadInput, DataError, StoreError) as error:
        for problem in getattr(error, "problems", [str(error)]):
            print("error: " + shown(problem).replace("\n", "\n       "), file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS):
            print(f"error: {error.filename}: {error.strerror}.", file=sys.stderr)
            sys.exit(2)
        if not is_full_disk(error):
            raise
        print(f"error: The disk is full: {error}. Finished jobs are kept.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished jobs are kept, and the same command carries on.", file=sys.stderr
        )
        sys.exit(130)
