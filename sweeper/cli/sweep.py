"""The command without a name, which runs a sweep."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from sweeper.api.plain import absolute
from sweeper.cli.app import RUNS, DataDir, Text, app
from sweeper.display import terminal
from sweeper.errors import BadInput

Positive = Annotated[int | None, Parameter(validator=validators.Number(gt=0))]


@app.default
def sweep(
    *,
    space: str | None = None,
    model: tuple[str, ...] = (),
    task: tuple[str, ...] = (),
    columns: str = "",
    context: str | None = None,
    unlabelled: str | None = None,
    target: str | None = None,
    test_on: tuple[str, ...] = (),
    use: bool = False,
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
    unlabelled
        With --task: the label of the rows that have none, as in --unlabelled=-1, or `none`.
    target
        With --task: what a label is. It is one of some `classes`, a `number`, or a set of `labels`.
    test_on
        With --task: another file, on which its probes are tested too. Repeatable.
    use
        Also measure whether each model uses the label when it replies.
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
    from sweeper.api import sweeps
    from sweeper.space import space_file
    from sweeper.space.data_spec import reading_keys

    program = f"python {sys.argv[0]}" if sys.argv[0].endswith(".py") else "sweeper"
    if not space and not (model and task):
        raise BadInput(
            f"Give either a space, as in `{program} --space demo`, or both --model and --task."
        )
    reading = reading_keys(columns, context, unlabelled, target)
    if not space or model or task or test_on or use or reading:
        question = model, task, test_on, use, reading
        space = str(sweeps.saved_question(space, *question, absolute(out), overrides))
        terminal.console().print(f"The space of this question is saved as {space}")
    # A mistake in the space is reported before the imports below, which take seconds.
    space_file.load(space_file.find(space, Path.cwd()), overrides)

    from sweeper.display.sweep import Command

    result = sweeps.sweep(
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
        progress=Command(program, inline=inline),
    )
    return 0 if dry_run or result.complete else 1
