"""The stage that trains nothing: the majority baseline."""

from collections.abc import Sequence

from trainables.data.labels import commonest
from trainables.jobs import Majority
from trainables.store import examples
from trainables.store.entries import Store
from trainables.store.predictions import accuracy, record_predictions


def run(jobs: Sequence[Majority], store: Store) -> None:
    [job] = jobs
    train, validation, test = (
        examples.labels(store, key) for key in (job.task.train, job.task.validation, job.task.test)
    )
    label = commonest(train)
    with store.writing(job.key) as draft:
        draft.result["val_accuracy"] = accuracy([label] * len(validation), validation)
        record_predictions(draft, [label] * len(test), store, job.task.test)
