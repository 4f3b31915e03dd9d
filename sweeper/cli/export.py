"""`export`: one trained probe as one file."""

from pathlib import Path

from sweeper.cli.app import ANY_CELL, RUNS, Cell, app
from sweeper.display import terminal


@app.command
def export(
    space: str,
    *,
    to: Path,
    out: Path = RUNS,
    cell: Cell = ANY_CELL,
    seed: int = 0,
    trust_code: bool = False,
) -> None:
    """Write a sweep's best probe to one file, which `predict` uses without the sweep.

    Parameters
    ----------
    space
        The sweep that trained the probe. To export another probe, give its coordinates.
    to
        The file, such as abuse.safetensors.
    seed
        Which replicate is exported.
    trust_code
        Needed for a model with `trust_remote_code`.
    """
    from sweeper.api.result import load

    result = load(space, out)
    path = result.export(to, seed=seed, trust_code=trust_code, **cell.given)
    at = result._cell(cell.given, trust_code).cell.coordinates
    probe = f"{at.method} on {at.representation} of {at.model}, trained on {at.task}"
    terminal.console().print(f"Exported {probe}, to {path}")
