"""`sweeper.encode` and `sweeper.probe`: the two halves of a cell, with arrays in between.

Both run the stages of a sweep in this process, on a store that lasts for the one call.
"""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sweeper.api.plain import DialogLike, PathLike, dialogs_in, plain
from sweeper.api.vectors import Labelled, Rows, given_splits
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import datasets, own_probes, pretrained
from sweeper.inputs.folding import FOLDS
from sweeper.inputs.pinned import pretrained_of
from sweeper.inputs.pins import Pins
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED
from sweeper.plan.job_results import JobResults, Steps
from sweeper.plan.pruning import sample_of, with_search
from sweeper.plan.search import SearchPlan
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.results import record
from sweeper.results.recording import lone_cell
from sweeper.run import inline
from sweeper.space import cells, question, space_file
from sweeper.space.data_spec import Task
from sweeper.space.schema import ProbeSettings, Probing, unused_by_linear
from trainables.data.labels import Kind
from trainables.data.records import Split
from trainables.data.related import inseparable
from trainables.jobs import Code, Features, Given, Probe
from trainables.models.readout import Readout
from trainables.probes.methods import OWN, method_named
from trainables.store.entries import Store

COLUMNS = (
    "seed,learning_rate,dropout,val_accuracy,test_accuracy,best_epoch,diverged,test_macro_f1,"
    "test_mcc,val_score,metric,penalty,test_auroc,test_recall_at_1,test_false_alarms,test_micro_f1,"
    "test_pearson,test_spearman"
)


def encode(
    model: PathLike | Mapping[str, Any],
    dialogs: Iterable[DialogLike],
    representation: str = "states",
    *,
    history: bool = True,
) -> np.ndarray:
    """A frozen model's pooled vector for each dialog: [dialogs, features], in fp32.

    Parameters
    ----------
    model
        A Hub id, a folder, a name from the catalogue, or a model's entry in a space. It is used as
        it is, and never fine-tuned.
    dialogs
        Each is a text, or a list of turns of which the last is the current one.
    representation
        `embeddings`, `states`, `combined` or `layer-N`, with `:words` or `:last` for a pooling
        other than the mean of all tokens.
    history
        Whether a vector is the mean of the history followed by that of the current turn, or only
        the second. A single turn is its own history. It does not change `:last`.
    """
    if not (given := dialogs_in(dialogs)):
        raise BadInput("There is no dialog to encode.")
    with _scratch() as (folder, store):
        entry = model if isinstance(model, Mapping) else question.model_entry(os.fspath(model))
        models = [{"name": "model", **plain(entry, folder)}]
        # Its task is never read.
        keys = {"tasks": ["trec"], "corpus": None, "methods": ["linear"]}
        space = space_file.from_mapping(
            {"models": models, "representations": [representation], **keys}
        )
        [spec], [name] = space.models, space.representations
        if not spec.path or Readout.of(name).vectors == "layers":
            raise BadInput("`encode` takes a model that has a `path`, and one representation.")
        spec, pins = spec.model_copy(update={"finetune": None, "pretrain": None}), Pins(folder)
        checkpoint = pretrained.resolve(spec, pins)
        cells.select(space, {spec.name: checkpoint.config})  # raises if the layer does not exist
        checkpoint = pretrained.fetch(spec, checkpoint, pins)

        from trainables.stages import inference

        wanted = Features(
            model=pretrained_of(spec, checkpoint), representation=name, history=history
        )
        return inference.vectors(wanted, given, store)


def probe(
    train: Labelled,
    test: Labelled | None = None,
    validation: Labelled | None = None,
    method: str | Mapping[str, Any] | type = "linear",
    *,
    groups: Any = None,
    search: Mapping[str, Any] | None = None,
    probe: Mapping[str, Any] | None = None,
    seeds: int = 5,
    metric: str = "auto",
    target: Kind = "classes",
    positive: Any = None,
) -> pd.DataFrame:
    """Probe your own vectors: a row per replicate, with the 95% interval of their mean score.

    Parameters
    ----------
    train, test, validation
        Each is (vectors, labels). Without `test`, each seed cross-validates `train` in five folds.
        With `test` alone, a stratified tenth of `train` is held out for validation.
    method
        `linear`, `mlp`, a method's entry in a space, or a subclass of `torch.nn.Module` that is
        built from (features, classes, dropout).
    groups
        An id for each example of `train`, such as its dialog. Those of one id are never split.
    search, probe, seeds, metric
        As the keys of a space, with the same defaults.
    target, positive
        As the keys of a task. Under `labels`, each example's label is a list of names.
    """
    named = _task(target, None if positive is None else str(positive), metric)
    with _scratch() as (folder, store):
        entry = "mlp" if isinstance(method, type) else method
        keys = {"search": search or {}, "probe": probe or {}, "seeds": seeds, "metric": metric}
        given = space_file.anchored(plain(keys | {"methods": entry}, folder), Path.cwd())
        probing = space_file.validated(Probing, given, "The space")
        [spec] = probing.methods
        kind, points = method_named(spec.name), probing.search_of(spec)
        if kind.needs_decoder or kind.reads != "vectors":
            raise BadInput(f"`{spec.name}` needs the model itself, so it runs only in a sweep.")
        if test is None and kind.searches and points.has_range:
            raise BadInput("A search over a range needs `test`. List its values to have folds.")
        if not kind.searches:
            for remark in unused_by_linear(probing.search, probing.probe):
                print(f"Note: {remark}", file=sys.stderr)
        code = _code_of(method) if isinstance(method, type) else None
        code = own_probes.read(spec.code).record() if spec.code else code
        task = _stored(store, named, given_splits(train, test, validation, groups, target))

        settings = ProbeSettings.model_validate(kind.schedule).under(probing.probe, spec.probe)
        chosen = probing.metric_for(target, imbalanced=task.imbalanced)
        datasets.check_positive(named, task, chosen)
        template = Probe.of(
            task.texts,
            OWN if code else spec.name,
            features=Given(task=task.data),
            code=code,
            seed=FIRST_SEARCH_SEED,
            standardize=settings.standardize is not False,
            target=target,
            positive=named.positive,
            metric=chosen,
            balanced=settings.balances(chosen, imbalanced=task.imbalanced),
            folds=with_search(task.folds, points if kind.searches else None),
            **(settings.of_training if kind.schedule else {}),
        )
        results, replicates = JobResults(store), list[Probe]()

        def steps() -> Steps:
            winner = template
            if kind.searches and not task.folds:
                study = SearchPlan(
                    points, template, results, sample_of(points, task.counts["train"])
                )
                yield from study.steps()
                winner = study.winning()
            count = probing.seeds if kind.seeded or task.folds else 1
            replicates.extend(map(winner.replicate, range(count)))
            yield replicates

        if failure := inline.finish(steps(), results):
            raise BadInput(f"The probe could not be trained: {failure}.")
        analysis = Analysis(record.filled(lone_cell(replicates, task, results), results))
        [(low, high)] = map(analysis.interval, analysis.cells.values())
        return frames.results(analysis)[COLUMNS.split(",")].assign(low=low, high=high)


@contextmanager
def _scratch() -> Iterator[tuple[Path, Store]]:
    with tempfile.TemporaryDirectory() as folder, quiet(), inline.borrowed_torch():
        yield Path(folder), Store(f"{folder}/store").open()


def _task(target: str, positive: str | None, metric: str) -> Task:
    """These keys, checked as in a space."""
    task = {"name": "train", "file": "train", "target": target, "positive": positive}
    space = {"models": ["majority"], "tasks": [task], "metric": metric}
    return space_file.from_mapping(space).tasks[0]


def _stored(store: Store, spec: Task, splits: Mapping[Split, Rows]) -> datasets.Prepared:
    from trainables.store.features import VALUES

    parts = {split: rows.examples for split, rows in splits.items()}
    if "test" not in parts and len(inseparable(parts["train"])) < 2 * FOLDS:
        raise BadInput(f"`train` has too few groups or distinct examples for {FOLDS} folds.")
    task = datasets.stored(spec, parts, store)
    for split, rows in splits.items():
        with store.writing(f"{Given(task=task.data).key}-{split}") as draft:
            np.save(draft.folder / VALUES, rows.vectors)
    return task


def _code_of(kind: type) -> Code:
    """The jobs run in this process, so they can import the class from where it was defined."""
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        raise BadInput(f"Define {kind.__name__} at the top level of a module or a notebook.")
    # With the class's id, since a notebook may define a new class under the same name.
    source = f"from {kind.__module__} import {kind.__name__}  # {id(kind)}"
    probe = own_probes.ProbeFile(file=f"<{kind.__module__}>", name=kind.__name__, source=source)
    return own_probes.tried(probe).record()
