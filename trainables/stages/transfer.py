"""The stage that scores trained probes on the examples of another task."""

from collections.abc import Sequence

from trainables.jobs import Features, Transfer
from trainables.stages.inference import Predictor
from trainables.store import examples, predictions
from trainables.store.entries import Store
from trainables.store.features import Encoded

# The starts of the names of those figures that a transfer takes over from its replicate.
INHERITED = ("val_", "penalty", "best_epoch", "calibration", "diverged", "finished", "parameters")


def run(jobs: Sequence[Transfer], store: Store) -> None:
    """A result has its replicate's validation figures, so the same probe is the best in both."""
    for job in jobs:
        predictor, test = Predictor.of(job.probe, store), job.texts.task.test
        trained = store.result(job.probe.key) or {}
        result = {name: trained[name] for name in trained if name.startswith(INHERITED)}
        if isinstance(job.features, Features):
            encoded = Encoded.of(store, job.features, job.texts, "test")
            answers, result["truncated"] = predictor.answers_to(encoded), encoded.truncated()
        else:
            answers = predictor.answers(list(examples.dialogs(store, test)))
        with store.writing(job.key) as draft:
            draft.result, target = result, predictor.problem.target
            true = examples.labels(store, test)
            predictions.write(draft, true, answers, target.kind, target.positive)
