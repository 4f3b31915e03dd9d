"""Finding cells by some of their coordinates."""

from collections.abc import Mapping, Sequence

from sweeper.errors import BadInput
from sweeper.report.analysis import Analysis
from sweeper.results.outcome import CellOutcome, ModelOutcome, Outcome
from sweeper.space.coordinates import Coordinates
from sweeper.space.settings import suggestion
from sweeper.stats.best import leader
from trainables.models.readout import Readout

MOST_LISTED = 30


def matching(outcome: Outcome, wanted: Mapping[str, str]) -> Sequence[CellOutcome]:
    """The cells that have the `wanted` coordinates. Raises `BadInput` if there are none."""
    cells, given = outcome.cells, []
    for axis, value in wanted.items():
        if axis not in Coordinates._fields:
            raise BadInput(f"`{axis}` is not a coordinate; {suggestion(axis, Coordinates._fields)}")
        known = dict.fromkeys(getattr(cell.coordinates, axis) for cell in cells)
        given.append(f"{axis}={value!r}")
        if not (cells := [cell for cell in cells if value in _names(cell, axis, outcome)]):
            raise BadInput(f"No cell has {', '.join(given)}; {suggestion(value, known)}")
    return cells


def _names(cell: CellOutcome, axis: str, outcome: Outcome) -> list[str]:
    """The cell's value on an axis. `states` has its layer's number too, if no other cell does."""
    at, model = cell.coordinates, model_of(cell, outcome) if axis == "representation" else None
    if model and (readout := Readout.of(at.representation)).vectors == "states":
        twin = at._replace(representation=readout.with_vectors(f"layer-{model.layers}"))
        if all(other.coordinates != twin for other in outcome.cells):
            return [at.representation, twin.representation]
    return [getattr(at, axis)]


def best(analysis: Analysis, wanted: Mapping[str, str]) -> CellOutcome:
    """The cell that matches or, of several on one task, the best on validation data.

    A transfer stands for the cell that it tests.
    """
    [outcome] = analysis.outcomes
    matches = (analysis.cells[cell.coordinates] for cell in matching(outcome, wanted))
    places = (c.at._replace(task=c.task.transfer[0]) if c.task.transfer else c.at for c in matches)
    cells = [analysis.cells[at] for at in dict.fromkeys(places)]
    plain = (cell for cell in cells if cell.model and not cell.is_baseline)
    probes = [cell for cell in plain if cell.complete and cell.at.perturbation == "none"]
    if probes and len({cell.at.task for cell in cells}) == 1:
        return leader(probes).outcome
    return _only([cell.outcome for cell in cells if cell.model] or [c.outcome for c in cells])


def one(outcome: Outcome, wanted: Mapping[str, str]) -> CellOutcome:
    """The one cell that matches. A baseline is chosen only where nothing else matches."""
    cells = matching(outcome, wanted)
    return _only([cell for cell in cells if model_of(cell, outcome)] or cells)


def one_encoding(outcome: Outcome, wanted: Mapping[str, str]) -> CellOutcome:
    """A cell of the one encoding that matches.

    Cells that differ only in their probe count as one, unless only one of them standardizes.
    """
    cells: dict[object, CellOutcome] = {}
    transfers = {task.name for task in outcome.tasks if task.transfer}
    for cell in matching(outcome, wanted):
        if model_of(cell, outcome) and cell.coordinates.task not in transfers:
            seen = cell.features[0].perturbation if cell.features else "none"
            at = cell.coordinates._replace(method="", perturbation=seen)
            cells.setdefault((at, cell.standardizes), cell)
    if not cells:
        raise BadInput("A baseline has no stored features, and a transfer none of its own.")
    return _only(list(cells.values()))


def model_of(cell: CellOutcome, outcome: Outcome) -> ModelOutcome | None:
    """The model that the cell probes. A baseline has none."""
    at = cell.coordinates
    own = (
        m for m in outcome.models if (m.name, m.dialog_training) == (at.model, at.dialog_training)
    )
    return next(own, None)


def named(cell: CellOutcome, axes: Sequence[str] = Coordinates._fields) -> str:
    return ", ".join(f"{axis}={getattr(cell.coordinates, axis)!r}" for axis in axes)


def _only(cells: Sequence[CellOutcome]) -> CellOutcome:
    if len(cells) == 1:
        return cells[0]
    places = [cell.coordinates for cell in cells]
    axes = [a for a in Coordinates._fields if len({getattr(at, a) for at in places}) > 1]
    lines = [f"  {named(cell, axes)}" for cell in cells[:MOST_LISTED]]
    if len(cells) > MOST_LISTED:
        lines.append(f"  and {len(cells) - MOST_LISTED} more")
    raise BadInput(
        "\n".join([f"{len(cells)} cells match, and one is needed. Choose from:", *lines])
    )
