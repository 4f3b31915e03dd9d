"""Which tasks are cross-validated, and why the others keep one split."""

from collections.abc import Callable, Iterable, Sequence

from sweeper.space.coordinates import Coordinates
from sweeper.space.data_spec import Task
from sweeper.space.schema import Space
from trainables.data import related, splits
from trainables.data.labels import sizes_of
from trainables.data.records import DataError, Example
from trainables.probes.methods import method_named

FOLDS = 5
# Beyond either, one split tests enough examples, and folds would take hours.
MOST_EXAMPLES, MOST_EXAMPLES_TIMES_CLASSES = 20_000, 400_000


def obstacle_in(space: Space, task: Task, cells: Iterable[Coordinates]) -> str:
    """Why the space keeps one split of this task, if its data has none. It raises on a conflict."""
    names = {cell.method for cell in cells if cell.task == task.name}
    methods = [method for method in space.methods if method.name in names]
    searched = [space.search_of(m) for m in methods if method_named(m.name).searches]
    rule_out = {
        "`mdl` needs a validation split": space.mdl,
        "a search over a range needs a validation split": any(s.has_range for s in searched),
    }
    by_default = {
        "a probe as large as the decoder reads it": any(
            method_named(name).needs_decoder for name in names
        ),
        "`hold_out: random` draws one": task.hold_out == "random",
    }
    if isinstance(task.folds, int):
        if reason := _first(rule_out):
            raise DataError(f"`{task.name}` cannot have `folds`, since {reason}.")
        return ""
    return _first(rule_out | by_default)


def keeps_whole(
    task: Task, obstacle: str, note: Callable[[str], None], examples: Sequence[Example]
) -> bool:
    """Whether a task that came without a test split is cross-validated. It notes the reason."""
    if task.folds == "none":
        return False
    if task.limit.train:
        examples = splits.sample(splits.in_order(examples), task.limit.train)
    count = count_of(task)
    size, classes = len(examples), len(sizes_of((e.label for e in examples), task.target))
    is_large = size > MOST_EXAMPLES or size * classes > MOST_EXAMPLES_TIMES_CLASSES
    reason = obstacle or ("it is large" if is_large and task.folds is None else "")
    if not reason and len(related.inseparable(examples)) < 2 * count:
        reason = f"it has too few dialogs for {count} folds"
        if task.folds:
            raise DataError(f"`{task.name}` cannot have `folds`, since {reason}.")
    if reason:
        note(f"{task.name} is tested on one split and is not cross-validated, since {reason}.")
    else:
        note(f"{task.name} has no test split, so each seed cross-validates it in {count} folds.")
    return not reason


def count_of(task: Task) -> int:
    return task.folds if isinstance(task.folds, int) else FOLDS


def _first(reasons: dict[str, bool]) -> str:
    return next((reason for reason, holds in reasons.items() if holds), "")
