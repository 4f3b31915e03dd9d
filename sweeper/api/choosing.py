"""Finding cells by some of their coordinates."""

from collections.abc import Mapping, Sequence

from sweeper.errors import BadInput
from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.plan import Plan
from sweeper.space.coordinates import Coordinates
from sweeper.space.settings import suggestion

MOST_LISTED = 30


def matching(plan: Plan, wanted: Mapping[str, str]) -> list[CellPlan]:
    """The cells that have the `wanted` coordinates. Raises `BadInput` if there are none."""
    cells, given = plan.cells, []
    for axis, value in wanted.items():
        if axis not in Coordinates._fields:
            raise BadInput(f"`{axis}` is not a coordinate; {suggestion(axis, Coordinates._fields)}")
        known = dict.fromkeys(getattr(cell.at, axis) for cell in cells)
        given.append(f"{axis}={value!r}")
        if not (cells := [cell for cell in cells if getattr(cell.at, axis) == value]):
            raise BadInput(f"No cell has {', '.join(given)}; {suggestion(value, known)}")
    return cells


def one(plan: Plan, wanted: Mapping[str, str]) -> CellPlan:
    """The one cell that matches. A baseline is chosen only where nothing else matches."""
    cells = matching(plan, wanted)
    return _only([cell for cell in cells if cell.subject] or cells)


def one_encoding(plan: Plan, wanted: Mapping[str, str]) -> CellPlan:
    """A cell of the one encoding that matches.

    Cells that differ only in their probe count as one, unless only one of them standardizes.
    """
    cells = {
        (cell.at._replace(method="", perturbation=cell.encoded_under), cell.standardizes): cell
        for cell in reversed(matching(plan, wanted))
        if cell.subject
    }
    if not cells:
        raise BadInput("A baseline has no stored features.")
    return _only(list(reversed(cells.values())))


def named(cell: CellPlan, axes: Sequence[str] = Coordinates._fields) -> str:
    return ", ".join(f"{axis}={getattr(cell.at, axis)!r}" for axis in axes)


def _only(cells: Sequence[CellPlan]) -> CellPlan:
    if len(cells) == 1:
        return cells[0]
    axes = [a for a in Coordinates._fields if len({getattr(cell.at, a) for cell in cells}) > 1]
    lines = [f"  {named(cell, axes)}" for cell in cells[:MOST_LISTED]]
    lines += [f"  and {len(cells) - MOST_LISTED} more"] * (len(cells) > MOST_LISTED)
    raise BadInput(
        "\n".join([f"{len(cells)} cells match, and one is needed. Choose from:", *lines])
    )
