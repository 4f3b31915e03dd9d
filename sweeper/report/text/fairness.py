"""What makes a comparison unfair before any training. The plan and the report both say it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sweeper.report.text.notices import Case, notices
from sweeper.report.text.wording import percent
from sweeper.results.outcome import DataOutcome, ModelOutcome, Outcome
from sweeper.stats.merged import Cell, grouped


def plan_notes(outcome: Outcome) -> Iterator[str]:
    """The warnings that can be given before any training, and the plan's own remarks."""
    models = [(model.name, model) for model in outcome.models if not model.snapshot]
    found = [("readers", Case(text)) for text in unlike_readers(models)]
    found += [("separator", Case(text)) for text in foreign_separators(models)]
    found += [("imbalance", Case(text)) for task in outcome.tasks for text in imbalance(task)]
    yield from (f"Warning: {notice}" for notice in notices(found))
    yield from outcome.notes


def models_of(cells: Iterable[Cell]) -> list[tuple[str, ModelOutcome]]:
    return [(cell.at.model, cell.model) for cell in cells if cell.model]


def unlike_readers(models: Iterable[tuple[str, ModelOutcome]]) -> list[str]:
    """The named models in groups that read alike, if there are several such groups."""
    marks = {name: model.reading.marks for name, model in models if model.reading}
    groups = grouped(marks, marks.get)
    return [" against ".join(map(", ".join, groups.values()))] if len(groups) > 1 else []


def foreign_separators(models: Iterable[tuple[str, ModelOutcome]]) -> list[str]:
    marks = {name: model.foreign_separator for name, model in models if model.foreign_separator}
    return [f"{', '.join(names)} with {mark}" for mark, names in grouped(marks, marks.get).items()]


def imbalance(task: DataOutcome) -> Iterator[str]:
    """A case if one class has a third of the examples, and three times as many as another."""
    if task.metric != "accuracy":
        return
    sizes = Counter(task.test_labels())
    (common, most), (rare, fewest) = sizes.most_common()[0], sizes.most_common()[-1]
    if 3 * most >= sizes.total() and most >= 3 * fewest:
        yield (
            f"in {task.name}, {percent(most / sizes.total())} of the test examples are `{common}` "
            f"and {percent(fewest / sizes.total())} are `{rare}`"
        )
