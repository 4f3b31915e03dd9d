"""The check before any training: reach every model and dataset, and list all problems at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from sweeper.errors import BadInput
from sweeper.inputs import datasets, folding, hub_datasets, own_probes, pretrained, transfers, use
from sweeper.inputs.pinned import SweepInputs, VectorsFile
from sweeper.inputs.pins import Pins
from sweeper.space import cells
from sweeper.space.data_spec import NOT_READ, DataSpec, Task
from sweeper.space.schema import Method, ModelSpec
from trainables.data.builtin import download
from trainables.data.builtin.glove import VECTORS
from trainables.data.records import DataError, Download
from trainables.jobs import Precision
from trainables.store.entries import Store

T = TypeVar("T")


@dataclass(frozen=True)
class DataFolder:
    path: Path
    fetch: Callable[[Sequence[Download], Path], None] | None  # None for the user's own folder
    say: Callable[[str], None] = lambda _: None


def resolve(
    asked: SweepInputs,
    folder: DataFolder,
    store: Store,
    pins: Pins,
    has_bf16: Callable[[], bool],
    has_gpu: Callable[[], bool] = bool,
) -> SweepInputs:
    """A copy of `asked` with every model, dataset and probe pinned. Raises all problems at once."""
    inputs = asked.model_copy(deep=True)
    if problems := gather(inputs, folder, store, pins, has_bf16):
        raise BadInput(*problems)
    for checkpoint in inputs.checkpoints.values():
        if inputs.precision == "bf16" and checkpoint.saved_as != "fp32":
            if pins.get("half_precision_weights") is None:
                pins.set("half_precision_weights", has_gpu() and has_bf16())
            checkpoint.keeps_its_type = pins.get("half_precision_weights", bool)
    return inputs


def gather(
    inputs: SweepInputs, folder: DataFolder, store: Store, pins: Pins, has_bf16: Callable[[], bool]
) -> list[str]:
    """Fill in `inputs` and return the problems. Built-in data is fetched only if there are none."""

    def find(model: ModelSpec) -> None:
        found = pretrained.resolve(model, pins, inputs.space, dry_run=inputs.dry_run)
        inputs.checkpoints[model.name] = found

    def obstacle(spec: DataSpec) -> str:
        if not isinstance(spec, Task):
            return ""
        chosen = cells.possible(inputs.space, inputs.configs).cells
        return folding.obstacle_in(inputs.space, spec, chosen)

    def prepare(specs: list[DataSpec]) -> None:
        why = obstacle(specs[0])
        inputs.prepared |= datasets.prepare(specs, folder.path, store, pins, why, folder.say)

    def finish(name: str) -> None:
        """Prepare a transfer, or what needs a task's labels."""
        task = inputs.limited(inputs.space.trained_on[name])
        data = inputs.data(task)
        if pair := inputs.space.transfers.get(name):
            tested = inputs.data(inputs.limited(pair.tested))
            inputs.transfers[name] = transfers.prepare(name, task, data, tested, store)
            return
        datasets.check_positive(task, data, inputs.metric_of(task))
        if inputs.space.use:
            commit = hub_datasets.commit_of(task, pins) if task.dataset else None
            pinned = task.model_copy(update={"revision": commit})
            again = partial(
                datasets.read, pinned, folder.path, lambda _: None, None, obstacle(task)
            )
            inputs.replied[name] = use.prepare(task, data, again, store)

    def read(method: Method) -> None:
        inputs.probes[method.name] = own_probes.read(str(method.code))

    inputs.store_id = store.identity()
    models, _ = _in_use(inputs)
    problems = _each(find, [model for model in models if model.path])

    problems += _each(read, [method for method in inputs.space.methods if method.code], threads=1)

    models, tasks = _in_use(inputs)  # again, now that the architectures are known
    problems += _unlike_tests(inputs, models)
    by_source: dict[str, list[DataSpec]] = defaultdict(list)
    for spec in inputs.requests(models, tasks):
        by_source[repr([type(spec), spec.model_dump(exclude={"limit", *NOT_READ})])].append(spec)
    vectors = {model.vectors: VECTORS[model.vectors] for model in models if model.vectors}
    needs = {
        specs[0].name: _files_of(specs[0]) for specs in by_source.values() if specs[0].is_built_in
    }
    needs |= {name: (file,) for name, file in vectors.items()}
    absent = {name: download.missing(files, folder.path) for name, files in needs.items()}
    absent = {name: files for name, files in absent.items() if files}
    problems += _each(lambda name: _reach(name, absent[name], folder), absent)

    at_hand = [
        specs
        for specs in by_source.values()
        if not specs[0].is_built_in or specs[0].name not in absent
    ]
    problems += _each(prepare, at_hand, threads=1)
    if problems:
        return problems
    inputs.precision = _precision(inputs, pins, has_bf16)
    if folder.fetch and absent:
        folder.fetch(
            list(dict.fromkeys(f for files in absent.values() for f in files)), folder.path
        )
    for name, file in vectors.items():
        path = folder.path / file.path
        inputs.vectors[name] = VectorsFile(path=str(path), identity=download.digest([path]))
    problems = _each(prepare, [s for s in by_source.values() if s not in at_hand], threads=1)
    names = [name for name in inputs.space.trained_on if name in tasks]
    return problems or _each(finish, names, threads=1) or list(_lacking_for_use(inputs, models))


def _lacking_for_use(inputs: SweepInputs, models: list[ModelSpec]) -> Iterator[str]:
    """The plan leaves out some models or tasks, but `use` needs at least one of each."""
    if inputs.space.use and not any(map(inputs.generates, models)):
        yield "`use` needs a model that can generate a reply, and this sweep has none."
    if all(found.lacking for found in inputs.replied.values()):
        for name, found in inputs.replied.items():
            yield f"`use` cannot be measured on `{name}`: {found.lacking}."


def _precision(inputs: SweepInputs, pins: Pins, has_bf16: Callable[[], bool]) -> Precision:
    if inputs.space.precision != "auto":
        return inputs.space.precision
    if pins.get("precision") is None:
        pins.set("precision", "bf16" if has_bf16() else "fp32")
    return pins.get("precision", Precision)


def _in_use(inputs: SweepInputs) -> tuple[list[ModelSpec], set[str]]:
    selection = cells.possible(inputs.space, inputs.configs)
    chosen = selection.cells
    baselines = {model.name for model in inputs.space.models if model.is_baseline}
    if selection.left_out and all(cell.model in baselines for cell in chosen):
        what = "the majority baseline" if baselines == {"majority"} else "baselines"
        raise BadInput(
            f"Only {what} would run, since every other cell is left out.",
            *selection.left_out,
        )
    names = {cell.model for cell in chosen}
    used = [m for m in inputs.space.models if any(v.name in names for v in cells.variants(m))]
    return used, {cell.task for cell in chosen}


def _unlike_tests(inputs: SweepInputs, models: list[ModelSpec]) -> Iterator[str]:
    """A problem for each model whose test dialogs differ from another's under one corpus name.

    Perplexities on corpora of one name are compared, so those dialogs must be the same.
    """
    first: dict[str, tuple[str, object]] = {}
    for model in models:
        if corpus := inputs.scoring_corpus(model):
            test = corpus.model_dump(exclude={"limit": {"train", "validation"}})
            other, theirs = first.setdefault(corpus.name, (model.name, test))
            if test != theirs:
                yield (
                    f"`{other}` and `{model.name}` would be scored on different dialogs, both "
                    f"called `{corpus.name}`.\nTo train on fewer, set `finetune.limit` and not the "
                    "corpus's own. Give different files different names."
                )


def _files_of(spec: DataSpec) -> tuple[Download, ...]:
    dataset = datasets.dataset_of(spec)
    return dataset.files if dataset else ()


def _reach(name: str, absent: Sequence[Download], folder: DataFolder) -> None:
    first = absent[0]
    reason = download.unreachable(first) if folder.fetch else "--data-dir does not have it"
    if reason:
        more = f", and likewise {len(absent) - 1} more files" if len(absent) > 1 else ""
        raise BadInput(
            f"The dataset `{name}` lacks {first.path}: {reason}\n"
            f"Get {first.url}\nand save it as {folder.path / first.path}{more}.\n"
            f"Online, `data --fetch {name}` with the same data folder does that."
        )


def _each(action: Callable[[T], None], things: Iterable[T], threads: int = 16) -> list[str]:
    """Run `action` on each thing, and return all the problems.

    Threads run them concurrently, so that the timeouts of unresponsive hosts overlap.
    """

    def attempt(thing: T) -> list[str]:
        try:
            action(thing)
        except BadInput as error:
            return error.problems
        except DataError as error:
            return [str(error)]
        return []

    if threads == 1:  # in this thread, where Ctrl-C can stop it
        return [problem for thing in things for problem in attempt(thing)]
    with ThreadPoolExecutor(threads) as pool:
        return [problem for found in pool.map(attempt, things) for problem in found]
