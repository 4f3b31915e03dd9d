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
from sweeper.inputs import own_probes, pretrained
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED
from sweeper.plan.job_results import JobResults, Steps
from sweeper.plan.pruning import sample_of
from sweeper.plan.search import SearchPlan
from sweeper.results.answers import tally
from sweeper.run import inline
from sweeper.space import cells, question, space_file
from sweeper.space.schema import ProbeSettings, Probing
from sweeper.space.settings import layered
from trainables.data.records import Split
from trainables.jobs import Code, Data, Features, Given, Probe, Texts
from trainables.models.readout import Readout
from trainables.probes.methods import OWN, method_named
from trainables.probes.metrics import METRICS
from trainables.store import examples, predictions
from trainables.store.entries import Store

TRIAL = ("seed", "learning_rate", "dropout")
FIGURES = (
    "val_accuracy",
    "test_accuracy",
    "best_epoch",
    "diverged",
    "test_macro_f1",
    "test_mcc",
    "val_score",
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
        inputs = SweepInputs(name="encode", space=space, checkpoints={spec.name: checkpoint})

        from trainables.stages import inference

        wanted = Features(model=inputs.pretrained(spec), representation=name, history=history)
        return inference.vectors(wanted, given, store)


def probe(
    train: Labelled,
    test: Labelled,
    validation: Labelled | None = None,
    method: str | Mapping[str, Any] | type = "mlp",
    *,
    search: Mapping[str, Any] | None = None,
    probe: Mapping[str, Any] | None = None,
    seeds: int = 5,
    metric: str = "accuracy",
) -> pd.DataFrame:
    """Search a probe on your own vectors, and train the winner again: a row per replicate.

    Parameters
    ----------
    train, test, validation
        Each is (vectors, labels). Without `validation`, a stratified tenth of `train` is held out.
    method
        `linear`, `mlp`, a method's entry in a space, or a subclass of `torch.nn.Module` that is
        built from (features, classes, dropout).
    search, probe, seeds, metric
        As the keys of a space. The default search is the nine points of --model.
    """
    with _scratch() as (folder, store):
        given = {"search": search or {}, "probe": probe or {}, "seeds": seeds, "metric": metric}
        keys = layered({"search": question.DEFAULTS["search"]}, plain(given, folder))
        entry = "mlp" if isinstance(method, type) else plain(method, folder)
        probing = space_file.validated(
            Probing, space_file.anchored(keys | {"methods": entry}, Path.cwd()), "The space"
        )
        [spec] = probing.methods
        kind = method_named(spec.name)
        if kind.needs_decoder or kind.reads != "vectors":
            raise BadInput(f"`{spec.name}` needs the model's decoder, so it runs only in a sweep.")
        code = _code_of(method) if isinstance(method, type) else None
        code = own_probes.read(spec.code).record() if spec.code else code
        settings = ProbeSettings.model_validate(kind.schedule).under(probing.probe, spec.probe)
        splits = given_splits(train, test, validation)
        vectors = _stored(store, splits)
        template = Probe.of(
            Texts(task=vectors.task),
            features=vectors,
            method=OWN if code else spec.name,
            code=code,
            seed=FIRST_SEARCH_SEED,
            standardize=bool(settings.standardize),
            metric=probing.metric,
            **settings.of_training,
        )
        results, points, replicates = JobResults(store), probing.search_of(spec), list[Probe]()

        def steps() -> Steps:
            sample = sample_of(points, len(splits["train"].examples))
            study = SearchPlan(points, template, results, sample)
            if kind.searches:
                yield from study.steps()
            winner = study.winning() if kind.searches else template
            replicates.extend(map(winner.replicate, range(probing.seeds if kind.seeded else 1)))
            yield replicates

        if failure := inline.finish(steps(), results):
            raise BadInput(f"The probe could not be trained: {failure}.")
        labels = [example.label for example in splits["test"].examples]
        rows = [_row(job, results, labels) for job in replicates]
    return pd.DataFrame(rows, columns=[*TRIAL, *FIGURES])


def _row(job: Probe, results: JobResults, labels: list[str]) -> dict[str, Any]:
    row = results[job] | job.model_dump(include=set(TRIAL))
    if not row["diverged"]:
        _, counts = tally(lambda: labels, lambda: predictions.labels(results.store, job.key))
        row |= {f"test_{name}": float(score(counts)) for name, score in METRICS.items()}
    return row | {"val_score": row.get(f"val_{job.metric}")}


@contextmanager
def _scratch() -> Iterator[tuple[Path, Store]]:
    with tempfile.TemporaryDirectory() as folder, quiet(), inline.borrowed_torch():
        yield Path(folder), Store(f"{folder}/store").open()


def _stored(store: Store, splits: Mapping[Split, Rows]) -> Given:
    from trainables.store.features import VALUES

    keys = {
        split: examples.write(store, rows.examples, [False] * len(rows.examples))
        for split, rows in splits.items()
    }
    given = Given(task=Data(**keys))
    for split, rows in splits.items():
        with store.writing(f"{given.key}-{split}") as draft:
            np.save(draft.folder / VALUES, rows.vectors)
    return given


def _code_of(kind: type) -> Code:
    """The jobs run in this process, so they can import the class from where it was defined."""
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        raise BadInput(f"Define {kind.__name__} at the top level of a module or a notebook.")
    # With the class's id, since a notebook may define a new class under the same name.
    source = f"from {kind.__module__} import {kind.__name__}  # {id(kind)}"
    probe = own_probes.ProbeFile(file=f"<{kind.__module__}>", name=kind.__name__, source=source)
    return own_probes.tried(probe).record()
