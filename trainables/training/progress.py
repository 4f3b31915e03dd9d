"""Progress reports from a running job. By default nobody listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Update(NamedTuple):
    done: float
    total: float  # in the unit of `done`; a training's total grows while it keeps improving
    text: str  # such as "epoch 2, step 10 of 400"


Hear = Callable[[Update], None]

_hear: ContextVar[Hear] = ContextVar("hear", default=lambda _: None)


def typical_epochs(cap: int, patience: int, last_improved: int = 0) -> float:
    """A guess at where a training stops, for the plan's estimate and for its progress."""
    return min(cap, max(cap / 3, last_improved) + patience)


def report(done: float, total: float, text: str) -> None:
    _hear.get()(Update(done, total, text))


@contextmanager
def listening(hear: Hear) -> Iterator[None]:
    token = _hear.set(hear)
    try:
        yield
    finally:
        _hear.reset(token)


def muted() -> AbstractContextManager[None]:
    return listening(lambda _: None)


def part(start: float, size: float, total: float) -> AbstractContextManager[None]:
    """The work inside is `size` of a larger `total`, of which `start` is done already."""
    outer = _hear.get()
    return listening(
        lambda own: outer(Update(start + size * own.done / own.total, total, own.text))
    )
