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
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED, OWN_METHOD, POOLED
from sweeper.plan.job_results import JobResults, Process, Steps
from sweeper.plan.pruning import sample_of
from sweeper.plan.search import NO_POINT, SearchPlan
from sweeper.results.answers import tally
from sweeper.run.bundles import bundled
from sweeper.run.inline import borrowed_torch
from sweeper.space import cells, question, space_file
from sweeper.space.layering import layered
from sweeper.space.schema import Space
from trainables import worker
from trainables.data.records import Split, turns_of
from trainables.jobs import Code, Data, Encode, Pretrained, Probe
from trainables.models.readout import Readout
from trainables.probes.methods import method_kind, needs_decoder
from trainables.probes.metrics import METRICS
from trainables.store import examples
from trainables.store.entries import Store
from trainables.store.predictions import read_predictions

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
    history: bool | None = None,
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
        the second. By default it has both if any dialog has several turns; set it when several
        calls must give vectors of one width. It does not change `:last`.
    """
    if not (read := dialogs_in(dialogs)):
        raise BadInput("There is no dialog to encode.")
    with _scratch() as (folder, store):
        entry = model if isinstance(model, Mapping) else question.model_entry(os.fspath(model))
        models = [{"name": "model", **plain(entry, folder)}]
        space = _space(models=models, representations=[representation], methods=["linear"])
        [spec], [name] = space.models, space.representations
        if not spec.path or Readout.of(name).vectors == "layers":
            raise BadInput("`encode` takes a model that has a `path`, and one representation.")
        spec, pins = spec.model_copy(update={"finetune": None, "pretrain": None}), Pins(folder)
        checkpoint = pretrained.resolve(spec, pins)
        cells.select(space, {spec.name: checkpoint.config})  # raises if the layer does not exist
        checkpoint = pretrained.fetch(spec, checkpoint, pins)
        inputs = SweepInputs(name="encode", space=space, checkpoints={spec.name: checkpoint})
        job = _features(inputs.pretrained(spec), Data(train="", validation="", test=""), name)
        if history is None:
            history = any(len(turns_of(dialog)) > 1 for dialog in read)

        from trainables.stages import inference

        return inference.vectors(job, read, store, has_history=history)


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
        space = _space(models=["majority"], methods=[entry], **keys)
        [spec] = space.methods
        if needs_decoder(method_kind(spec.name)):
            raise BadInput(f"`{spec.name}` needs the model's decoder, so it runs only in a sweep.")
        code = _code_of(method) if isinstance(method, type) else None
        code = own_probes.read(spec.code).record() if spec.code else code
        settings, splits = (
            POOLED.under(space.probe, spec.probe),
            given_splits(train, test, validation),
        )
        template = Probe(
            features=_stored(store, splits, standardized=bool(settings.standardize)),
            method=OWN_METHOD if code else spec.name,
            code=code,
            seed=FIRST_SEARCH_SEED,
            precision="fp32",
            metric=space.metric,
            **settings.of_training,
            **NO_POINT,
        )
        results = JobResults(store)
        points = space.search_of(spec)
        sample = sample_of(points, len(splits["train"].examples))
        study = SearchPlan(points, template, results, sample)
        finish(study.steps(), results)
        replicates = [study.winning().but(tested=True, seed=seed) for seed in range(space.seeds)]
        finish(iter([replicates]), results)
        labels = [example.label for example in splits["test"].examples]
        rows = [_row(job, results, labels) for job in replicates]
    return pd.DataFrame(rows, columns=["seed", *NO_POINT, *FIGURES])


def _row(job: Probe, results: JobResults, labels: list[str]) -> dict[str, Any]:
    row = results[job] | job.model_dump(include={"seed", *NO_POINT})
    if not row["diverged"]:
        _, counts = tally(lambda: labels, lambda: read_predictions(results.store, job.key))
        row |= {f"test_{name}": float(score(counts)) for name, score in METRICS.items()}
    return row | {"val_score": row.get(f"val_{job.metric}")}


@contextmanager
def _scratch() -> Iterator[tuple[Path, Store]]:
    with tempfile.TemporaryDirectory() as folder, quiet(), borrowed_torch():
        yield Path(folder), Store(f"{folder}/store").open()


def _space(**keys: Any) -> Space:
    """A space made of the arguments, so that they are validated as a space's keys are.

    Its task is a placeholder that is never read.
    """
    return space_file.from_mapping({"tasks": ["trec"], "corpus": None, **keys})


def _features(model: Pretrained, task: Data, representation: str) -> Encode:
    return Encode(
        model=model,
        task=task,
        representation=representation,
        perturbation="none",
        pooled=True,
        precision="fp32",
    )


def _stored(store: Store, splits: Mapping[Split, Rows], *, standardized: bool) -> Encode:
    """Put the vectors where a probe looks for a model's features."""
    from trainables.store import features

    keys = {
        split: examples.write(store, rows.examples, [False] * len(rows.examples))
        for split, rows in splits.items()
    }
    job = _features(Pretrained(identity="", path=""), Data(**keys), "states")
    job = job.but(standardized=standardized)
    with store.writing(job.key) as draft:
        for split, rows in splits.items():
            np.save(draft.folder / f"{split}.npy", rows.vectors)
        if standardized:
            features.standardize(draft.folder)
    return job


def _code_of(kind: type) -> Code:
    """The jobs run in this process, so they can import the class from where it was defined."""
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        raise BadInput(f"Define {kind.__name__} at the top level of a module or a notebook.")
    # With the class's id, since a notebook may define a new class under the same name.
    source = f"from {kind.__module__} import {kind.__name__}  # {id(kind)}"
    probe = own_probes.ProbeFile(file=f"<{kind.__module__}>", name=kind.__name__, source=source)
    return own_probes.tried(probe).record()


def finish(steps: Steps, results: JobResults) -> Process:
    process = Process(steps, results)
    while wanted := process.wanted():
        for jobs in bundled((job, 0) for job in wanted):
            worker.run(worker.Bundle(tuple(jobs), results.store.uri))
            results.ran(jobs, "")
    if process.failure:
        raise BadInput(f"The probe could not be trained: {process.failure}.")
    return process
