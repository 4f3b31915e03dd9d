"""`sweeper.sweep`. It imports nothing heavy until the space has been accepted."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.api.plain import PathLike, absolute, plain, several
from sweeper.errors import BadInput
from sweeper.space import question, space_file
from sweeper.space.data_spec import reading_keys
from trainables.data.builtin.catalogue import TASKS

if TYPE_CHECKING:
    from sweeper.api.result import SweepResult
    from sweeper.run.listener import Listener


def sweep(
    space: PathLike | Mapping[str, Any] | None = None,
    name: str | None = None,
    out: PathLike = "runs",
    inline: bool = False,
    *,
    model: PathLike | Sequence[PathLike] = (),
    task: PathLike | Sequence[PathLike] = (),
    columns: str | Mapping[str, str] = "",
    context: str | int | None = None,
    unlabelled: str | int | None = None,
    target: str | None = None,
    test_on: PathLike | Sequence[PathLike] = (),
    use: bool = False,
    set: str | Sequence[str] | Mapping[str, Any] = (),
    limit: int | None = None,
    dry_run: bool = False,
    data_dir: PathLike | None = None,
    workers: int | None = None,
    address: str | None = None,
    storage: PathLike | None = None,
    tracking_uri: str | None = None,
    text: bool | None = None,
    progress: "bool | Listener | None" = None,
) -> "SweepResult":
    """Run a space, or carry on where it stopped. The keywords are the command's flags.

    A job that fails raises nothing: it leaves its cells incomplete, with the reason in `summary`.

    Parameters
    ----------
    space
        A built-in name, a YAML file, or a dict with the keys of such a file. In a dict, a pandas
        DataFrame may stand wherever a `file` does.
    name
        The name of the sweep's folder under `out`. By default it is the space file's name, or for
        a dict is made of the names of its models and tasks.
    inline
        Run the jobs one at a time in this process, without Ray.
    model, task
        In place of a space, as --model and --task. With a space, they replace its own.
    columns, context, unlabelled, target
        How each file of `task` and `test_on` is read, as the keys of a task.
    test_on
        Other files or built-in tasks, on which the probes of `task` are tested too.
    use
        Also measure whether each model uses the label when it replies.
    set
        Overrides, as {"seeds": 3} or ["seeds=3"].
    text
        Whether the report quotes examples, as it does by default. The folder remembers the choice.
        A server that only MLFLOW_TRACKING_URI names gets the report only if this is True.
    progress
        Whether to show the plan and the progress. By default only a notebook shows them.
    """
    out = absolute(out)
    for flag, number in (("limit", limit), ("workers", workers)):
        if number is not None and (type(number) is not int or number < 1):
            raise BadInput(f"`{flag}` must be a whole number above 0, not {number!r}.")
    if space is None and not (model and task):
        raise BadInput("Give either a space, such as `demo`, or both a model and a task.")
    overrides = _overrides(set, out)
    reading = reading_keys(columns, context, unlabelled, target)
    if model or task or test_on or use or reading:
        space = saved_question(space, model, task, test_on, use, reading, out, overrides)
    if isinstance(space, Mapping):
        file, loaded = None, space_file.from_mapping(plain(space, out), overrides)
        stem = question.name_for(entry.name for entry in (*loaded.models, *loaded.tasks))
    else:
        file = space_file.find(os.fspath(space or ""), Path.cwd())
        loaded, stem = space_file.load(file, overrides), file.stem
    if name is not None and (Path(name).name != name or not name.strip(". ")):
        raise BadInput(f"`{name}` cannot be the name of a folder. Choose a plain name.")

    from sweeper.api.result import SweepResult
    from sweeper.inputs.pinned import SweepInputs
    from sweeper.run.sweep import Options, run

    place = os.fspath(storage or os.environ.get("SWEEPER_STORAGE", ""))
    data_dir = data_dir or os.environ.get("SWEEPER_DATA_DIR")
    asked = SweepInputs(
        name=(name or stem) + (f"-limit-{limit}" if limit else ""),
        space=loaded,
        limit=limit,
        overrides=overrides,
        storage=place if "://" in place else str(absolute(place)) if place else None,
        source=file and str(file),
    )
    options = Options(
        out=out,
        data_dir=absolute(data_dir) if data_dir else None,
        workers=workers,
        address=address,
        tracking_uri=tracking_uri,
        dry_run=dry_run,
        inline=inline,
        text=text,
        is_named=name is not None,
        is_question=file is not None and file.parent == out / question.FOLDER,
    )
    return SweepResult(run(asked, options, _listener(progress)))


def saved_question(
    space: PathLike | Mapping[str, Any] | None,
    model: PathLike | Sequence[PathLike],
    task: PathLike | Sequence[PathLike],
    test_on: PathLike | Sequence[PathLike],
    use: bool,
    reading: Mapping[str, Any],
    out: Path,
    overrides: Sequence[str],
) -> Path:
    """The file of the space that --model and --task ask for."""
    if isinstance(space, Mapping):
        raise BadInput(
            "A space that is a dict names its own models and tasks, and has the key `use`."
        )
    tasks, tested = several(task), several(test_on)
    if tested and not tasks:
        raise BadInput("--test-on goes with --task. In a space, a task has the key `test_on`.")
    if reading and all(each in TASKS and not Path(each).is_file() for each in tasks + tested):
        raise BadInput(
            f"--{min(reading)} is for a file that --task names. In a space, each task has that key."
        )

    def look_at(keys: question.Entry) -> list[question.Traits]:
        loaded = space_file.from_mapping(keys, overrides)
        from sweeper.inputs.readings import traits_of

        return traits_of(loaded)

    parent = os.fspath(space) if space else None
    return question.save(
        several(model),
        tasks,
        out,
        space=parent,
        reading=reading,
        test_on=tested,
        use=use,
        look_at=look_at,
    )


def _overrides(given: str | Sequence[str] | Mapping[str, Any], out: Path) -> list[str]:
    if isinstance(given, Mapping):  # JSON is YAML too
        values = plain(given, out).items()
        return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values]
    return several(given)


def _listener(progress: "bool | Listener | None") -> "Listener":
    from sweeper.display.sweep import Progress
    from sweeper.run.listener import Listener

    if isinstance(progress, Listener):
        return progress
    shown = Progress()
    return shown if progress or (progress is None and shown.screen.is_jupyter) else Listener()
