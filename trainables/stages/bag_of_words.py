"""The stage of the bag-of-words baseline. It has no seed, and chooses its own penalty."""

from collections.abc import Iterable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from trainables.data.records import Dialog, turns_of
from trainables.jobs import BagOfWords
from trainables.probes.metrics import METRICS, Tally
from trainables.probes.word_regression import INVERSE_PENALTIES, Dialogs, TfIdf, fitted
from trainables.store import examples
from trainables.store.entries import Store
from trainables.store.predictions import record_predictions


@threadpool_limits.wrap(1)  # one thread, so that sums and predictions are the same anywhere
def run(jobs: Sequence[BagOfWords], store: Store) -> None:
    [job] = jobs
    train, validation, test = (
        _read(job, examples.dialogs(store, key))
        for key in (job.task.train, job.task.validation, job.task.test)
    )
    words = TfIdf(train, job.vocabulary)
    vectors, held = words.vectors(train), words.vectors(validation)
    known, truth = (
        examples.labels(store, job.task.train),
        examples.labels(store, job.task.validation),
    )
    fits = [fitted(vectors, known, each, balanced=job.balanced) for each in INVERSE_PENALTIES]

    def figures(predicted: Sequence[str]) -> dict[str, float]:
        _, numbers = np.unique([*truth, *predicted], return_inverse=True)
        tally = Tally.of(*numbers.reshape(2, -1))
        return {f"val_{name}": float(METRICS[name](tally)) for name in ("accuracy", job.metric)}

    best = max(fits, key=lambda fit: figures(fit.predict(held))[f"val_{job.metric}"])
    with store.writing(job.key) as draft:
        draft.result = figures(best.predict(held)) | {"inverse_penalty": best.C}
        record_predictions(draft, best.predict(words.vectors(test)).tolist(), store, job.task.test)


@threadpool_limits.wrap(1)
def labels(
    job: BagOfWords, inverse_penalty: float, dialogs: Sequence[Dialog], store: Store
) -> list[str]:
    """Predict the labels of new dialogs. The regression is fitted again, which takes seconds."""
    train = _read(job, examples.dialogs(store, job.task.train))
    words, known = TfIdf(train, job.vocabulary), examples.labels(store, job.task.train)
    fit = fitted(words.vectors(train), known, inverse_penalty, balanced=job.balanced)
    return fit.predict(words.vectors(_read(job, dialogs))).tolist()


def _read(job: BagOfWords, dialogs: Iterable[Dialog]) -> Dialogs:
    return [turns if job.history else turns[-1:] for turns in map(turns_of, dialogs)]
