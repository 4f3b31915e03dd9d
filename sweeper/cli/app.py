"""The command line. Each command imports what it needs, so that --help answers at once."""

import atexit
import errno
import gc
import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter, validators

from sweeper.api.plain import absolute
from sweeper.environment import NO_TELEMETRY
from sweeper.errors import BadInput
from trainables.data.records import DataError
from trainables.store.entries import StoreError, is_full_disk

RUNS = Path("runs")

Positive = Annotated[int | None, Parameter(validator=validators.Number(gt=0))]
Port = Annotated[int, Parameter(validator=validators.Number(gt=0, lt=65536))]
DataDir = Annotated[Path | None, Parameter(env_var="SWEEPER_DATA_DIR")]

Text = Annotated[bool | None, Parameter(negative="--no-text")]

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
    columns: str = "",
    context: str | None = None,
    name: str | None = None,
    out: Path = RUNS,
    overrides: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    limit: Positive = None,
    dry_run: bool = False,
    data_dir: DataDir = None,
    workers: Positive = None,
    address: str | None = None,
    storage: Annotated[str | None, Parameter(env_var="SWEEPER_STORAGE")] = None,
    tracking_uri: str | None = None,
    inline: bool = False,
    text: Text = None,
) -> int:
    """Run a space, or carry on where it stopped.

    Parameters
    ----------
    space
        A built-in space (see `spaces`) or a YAML file.
    model
        A Hub id, a folder or a name from the catalogue. Repeatable. With --space, these replace
        its models.
    task
        A file of labelled examples, or a built-in task. Repeatable. With --space, these replace
        its tasks.
    columns
        With --task: the file's own names for our columns, as in text=sentence,label=category.
    context
        With --task, for a file with a row per turn: `all`, or how many earlier turns are history.
    name
        The sweep's folder under --out. By default it is named after the space's file.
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
        An MLflow server or database, in place of the one under --out. One that only
        MLFLOW_TRACKING_URI names gets nothing that quotes your data, unless you give --text.
    inline
        Run the jobs one at a time in this process, without Ray.
    text
        Whether the report quotes examples, as it does at first. The folder remembers the choice.
    """
    from sweeper.api.sweeps import saved_question, sweep
    from sweeper.display import terminal
    from sweeper.space import space_file

    if not space and not (model and task):
        raise BadInput(
            f"Give either a space, as in `{program()} --space demo`, or both --model and --task."
        )
    if not space or model or task or columns or context:
        space = str(saved_question(space, model, task, columns, context, absolute(out), overrides))
        terminal.console().print(f"The space of this question is saved as {space}")
    # A mistake in the space is reported before the imports below, which take seconds.
    space_file.load(space_file.find(space, Path.cwd()), overrides)

    from sweeper.display.sweep import Command

    result = sweep(
        space,
        name,
        out=out,
        inline=inline,
        set=overrides,
        limit=limit,
        dry_run=dry_run,
        data_dir=data_dir,
        workers=workers,
        address=address,
        storage=storage,
        tracking_uri=tracking_uri,
        text=text,
        progress=Command(program(), inline=inline),
    )
    return 0 if dry_run or result.complete else 1


@app.command
def predict(
    space: str,
    file: Path,
    *,
    out: Path = RUNS,
    to: Path | None = None,
    columns: str = "",
    encoding: str = "",
    context: str = "",
    trust_code: bool = False,
    model: str | None = None,
    dialog_training: str | None = None,
    task: str | None = None,
    method: str | None = None,
    representation: str | None = None,
    perturbation: str | None = None,
    seed: int = 0,
    model_seed: int = 0,
) -> None:
    """Label new examples with a trained probe. Give as many coordinates as single out its cell.

    Parameters
    ----------
    space
        The sweep that trained the probe.
    file
        The examples, in any form of a task file. They need no labels, and are read as the probe's
        task was.
    to
        A CSV file for the result, in place of the standard output.
    columns
        The file's own names for our columns, where they differ from the task's: text=sentence.
    encoding
        The file's encoding, if it is neither UTF-8 nor the task's.
    context
        For a file with a row per turn, in place of the task's: `all`, or a number of earlier turns.
    trust_code
        Run the code of a probe or a model that the sweep's folder holds or names.
    seed
        Which replicate answers.
    """
    from sweeper.api.result import load
    from sweeper.cli.predict import run
    from sweeper.space.coordinates import Coordinates

    given = (model, dialog_training, task, method, representation, perturbation)
    cell = {axis: at for axis, at in zip(Coordinates._fields, given, strict=True) if at is not None}
    result = load(space, out)
    run(
        partial(result.predict, seed=seed, model_seed=model_seed, trust_code=trust_code, **cell),
        result._reading(**cell),
        file,
        to,
        columns,
        encoding,
        context,
    )


@app.command
def spaces() -> None:
    """List the built-in spaces."""
    from sweeper.cli.spaces import run

    run()


@app.command
def data(
    *names: str,
    fetch: bool = False,
    data_dir: DataDir = None,
    columns: str = "",
    encoding: str = "utf-8",
    context: str = "",
) -> None:
    """List the datasets, or show examples of some.

    Parameters
    ----------
    names
        Built-in datasets, or task files of your own.
    fetch
        Download what is missing of them.
    data_dir
        The data folder.
    columns
        A file's own names for our columns, as in text=sentence,label=category.
    context
        For a file with a row per turn: `all`, or how many earlier turns are the history.
    """
    from sweeper.cli.data import run

    run(
        names,
        absolute(data_dir) if data_dir else None,
        fetch=fetch,
        columns=columns,
        encoding=encoding,
        context=context,
    )


@app.command
def status(space: tuple[str, ...] = (), *, out: Path = RUNS) -> None:
    """Show progress, failures and disk use, also while a sweep runs."""
    from sweeper.cli.status import run

    run(space, absolute(out))


@app.command
def report(
    space: tuple[str, ...] = (),
    *,
    out: Path = RUNS,
    tracking_uri: str | None = None,
    text: Text = None,
) -> None:
    """Write the tables and the report. Several spaces share one, and one correlation.

    Parameters
    ----------
    text
        Whether the report quotes examples, as it does at first. The folder remembers the choice.
    """
    from sweeper.cli.report import run

    run(space, absolute(out), tracking_uri, text)


@app.command
def ui(*, out: Path = RUNS, port: Port = 5000, tracking_uri: str | None = None) -> None:
    """Start the MLflow UI on this machine."""
    from sweeper.cli.ui import run

    run(absolute(out), port, tracking_uri)


@app.command
def doctor(*, address: str | None = None) -> int:
    """Try every stage and model family at tiny size on this machine's device. It downloads nothing.

    Parameters
    ----------
    address
        A Ray cluster, to try each kind of its nodes instead. It is found as for a sweep.
    """
    from sweeper.cli.doctor import run

    return 0 if run(address) else 1


@app.command
def clean(*, out: Path = RUNS) -> None:
    """Free encoded states and checkpoints. Results and fine-tuned models stay."""
    from sweeper.cli.clean import run

    run(absolute(out))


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
            print("error: " + problem.replace("\n", "\n       "), file=sys.stderr)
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
