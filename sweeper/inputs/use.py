"""Preparing the turns and the replies of a task on which `use` is measured."""

from collections.abc import Callable

from pydantic import BaseModel

from sweeper.inputs import datasets
from sweeper.space.data_spec import Task
from trainables.data.records import Splits
from trainables.jobs import digest
from trainables.store import examples
from trainables.store.entries import Store
from trainables.use.material import Lacking, material_of

VERSION = 1  # raise it when the same task gives other material


class Replied(BaseModel):
    """A task's material in the store, or the reason why it has none."""

    material: tuple[tuple[str, str], ...] = ()  # as a `Use` job has it
    turns: tuple[int, int] = (0, 0)  # to fit and to test
    left_out: tuple[str, ...] = ()  # the classes that are too rare
    lacking: str = ""


def prepare(
    spec: Task, data: datasets.Prepared, read: Callable[[], Splits], store: Store
) -> Replied:
    if spec.target != "classes":
        return Replied(lacking="its `target` is not `classes`")
    key = f"prepared/{digest(['use', VERSION, data.source])}"
    found = store.result(key) if examples.keep_if_whole(store, key) else None
    entries = (entry for keys in (found or {}).get("material", ()) for entry in keys)
    if found is None or not all(examples.keep_if_whole(store, entry) for entry in entries):
        store.put(key, found := _stored(spec, data, read(), store).model_dump())
    return Replied.model_validate(found)


def _stored(spec: Task, data: datasets.Prepared, whole: Splits, store: Store) -> Replied:
    try:
        material = material_of(whole, spec.limit.train, spec.limit.test)
    except Lacking as reason:
        return Replied(lacking=str(reason))
    keys = [
        (
            examples.write(store, part, [False] * len(part)),
            examples.write_dialogs(store, [int(example.group) for example in part]),
        )
        for part in material
    ]
    rare = set(data.names) - {example.label for example in material.test}
    turns = len(material.fit), len(material.test)
    return Replied(material=tuple(keys), turns=turns, left_out=tuple(sorted(rare)))
