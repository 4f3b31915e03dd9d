"""The command line. Each command imports what it needs, so that --help answers at once."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter, validators

from sweeper.errors import BadInput
from trainables.data.records import DataError
from trainables.store import StoreError, is_full_disk

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
RUNS = Path("runs")

Positive = Annotated[int | None, Parameter(validator=validators.Number(gt=0))]
Port = Annotated[int, Parameter(validator=validators.Number(gt=0, lt=65536))]
DataDir = Annotated[Path | None, Parameter(env_var="SWEEPER_DATA_DIR")]
TrackingUri = Annotated[str | None, Parameter(env_var="MLFLOW_TRACKING_URI")]

app = App(
    name="sweeper",
    help="Fine-tune dialog models, freeze them and probe what they understand.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    version_flags=(),
    suppress_keyboard_interrupt=False,
)


def program() -> str:
    return f"python {sys.argv[0]}" if sys.argv[0].endswith(".py") else "sweeper"


@app.default
def sweep(
    *,
    space: str | None = None,
    model: tuple[str, ...] = (),
    task: tuple[str, ...] = (),
    out: Path = RUNS,
    overrides: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    limit: Positive = None,
    dry_run: bool = False,
    data_dir: DataDir = None,
    workers: Positive = None,
    address: str | None = None,
    storage: Annotated[str | None, Parameter(env_var="SWEEPER_STORAGE")] = None,
    tracking_uri: TrackingUri = None,
) -> int:
    """Run a space, or carry on where it stopped.

    Parameters
    ----------
    space
        A built-in space (see `spaces`) or a YAML file.
    model
        In place of a space: a Hub id, a folder or a name from the catalogue. Repeatable.
    task
        With --model: a file of labelled examples, or a built-in task. Repeatable.
    out
        The folder for the store, MLflow's database and the tables.
    overrides
        KEY=VALUE, to override a key of the space, as in models.bart.path=./mine. Repeatable.
    limit
        At most this many examples or dialogs per split, to rehearse a space.
    dry_run
        Check everything and print the plan; train nothing.
    data_dir
        The publishers' files, already on disk. Without it they are downloaded on first use.
    workers
        Jobs at a time.
    address
        A Ray cluster. On a `ray up` head it is found by itself; `local` stays off it.
    storage
        The store, when it is not under --out: a folder or a URI.
    tracking_uri
        An MLflow server or database, in place of the one under --out.
    """
    from sweeper.config import question, space_file

    if space and not (model or task):
        file = space_file.find(space, Path.cwd())
    elif model and task and not space:
        file = question.save(model, task, _absolute(out))
        print(f"The space of this question is saved as {file}")
    else:
        raise BadInput(
            f"Give either a space, as in `{program()} --space demo`, or both --model and --task."
        )
    loaded = space_file.load(file, overrides)

    from sweeper.execution import sweep as run
    from sweeper.preflight.inputs import SweepInputs

    inputs = SweepInputs(
        name=file.stem + (f"-limit-{limit}" if limit else ""),
        space=loaded,
        limit=limit,
        overrides=list(overrides),
        storage=storage and (storage if "://" in storage else str(_absolute(Path(storage)))),
    )
    options = run.Options(
        out=_absolute(out),
        data_dir=_absolute(data_dir) if data_dir else None,
        workers=workers,
        address=address,
        tracking_uri=tracking_uri or None,
        dry_run=dry_run,
        program=program(),
    )
    return 0 if run.sweep(inputs, options) else 1


@app.command
def spaces() -> None:
    """List the built-in spaces."""
    from sweeper.commands.spaces import run

    run()


@app.command
def data(*names: str, fetch: bool = False, data_dir: DataDir = None) -> None:
    """List the datasets, or show examples of some.

    Parameters
    ----------
    names
        Built-in datasets, or task files of your own.
    fetch
        Download what is missing of them.
    data_dir
        The data folder.
    """
    from sweeper.commands.data import run

    run(names, _absolute(data_dir) if data_dir else None, fetch=fetch)


@app.command
def status(space: tuple[str, ...] = (), *, out: Path = RUNS) -> None:
    """Show progress, failures and disk use, also while a sweep runs."""
    from sweeper.commands.status import run

    run(space, _absolute(out))


@app.command
def report(
    space: tuple[str, ...] = (), *, out: Path = RUNS, tracking_uri: TrackingUri = None
) -> None:
    """Write the tables and the report. Several spaces share one, and one correlation."""
    from sweeper.commands.report import run

    run(space, _absolute(out), tracking_uri or None)


@app.command
def ui(*, out: Path = RUNS, port: Port = 5000, tracking_uri: TrackingUri = None) -> None:
    """Start the MLflow UI on this machine."""
    from sweeper.commands.ui import run

    run(_absolute(out), port, tracking_uri or None)


@app.command
def clean(*, out: Path = RUNS) -> None:
    """Free encoded states and checkpoints. Results and fine-tuned models stay."""
    from sweeper.commands.clean import run

    run(_absolute(out))


def _absolute(path: Path) -> Path:
    return path.expanduser().resolve()


def main() -> NoReturn:
    os.environ.update(NO_TELEMETRY)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background process starts deaf to SIGINT
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(app(exit_on_error=False) or 0)
    except CycloptsError:  # it has printed its own message
        sys.exit(2)
    except (BadInput, DataError, StoreError) as error:
        for problem in getattr(error, "problems", [str(error)]):
            print("error: " + problem.replace("\n", "\n       "), file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if not is_full_disk(error):
            raise
        print(f"error: The disk is full: {error}. Finished jobs are kept.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished jobs are kept, and the same command carries on.", file=sys.stderr
        )
        sys.exit(130)
