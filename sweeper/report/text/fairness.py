"""What makes a comparison unfair before any training. The plan and the report both say it."""

from collections.abc import Iterable, Iterator

from sweeper.report.text.notices import Case, notices
from sweeper.results.outcome import ModelOutcome, Outcome
from sweeper.stats.merged import Cell, grouped


def plan_notes(outcome: Outcome) -> Iterator[str]:
    """The warnings that can be given before any training, and the plan's own remarks."""
    models = [(model.name, model) for model in outcome.models if not model.snapshot]
    found = [("readers", Case(text)) for text in unlike_readers(models)]
    found += [("separator", Case(text)) for text in foreign_separators(models)]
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
