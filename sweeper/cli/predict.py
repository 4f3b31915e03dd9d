"""`predict`: a file of new examples with a trained probe's answers, as CSV."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress

from sweeper.cli.app import ANY_CELL, RUNS, Cell, app
from sweeper.display import terminal
from sweeper.errors import BadInput
from sweeper.report.text.escaping import one_line, shown
from sweeper.writing import whole_file
from trainables.data.records import Dialog
from trainables.permissions import allowed_by

if TYPE_CHECKING:
    from sweeper.api.trained import TrainedProbe
    from trainables.data.files.rows import Note, Row

ROWS_AT_ONCE = 1000


@app.command
def predict(
    space: str,
    file: Path,
    *,
    out: Path = RUNS,
    to: Path | None = None,
    columns: str = "",
    encoding: str = "",
    context: str = "",
    trust_code: bool = False,
    cell: Cell = ANY_CELL,
    seed: int = 0,
    model_seed: int = 0,
) -> None:
    """Label new examples with a sweep's best probe, another of its cells, or an exported probe.

    Parameters
    ----------
    space
        The sweep that trained the probe, or a file that `export` wrote. With a file, --model names
        a copy of its model.
    file
        The examples, in any form of a task file. They need no labels, and are read as the probe's
        task was.
    to
        A CSV file for the result, in place of the standard output.
    columns
        The file's own names for our columns, where they differ from the task's: text=sentence.
    encoding
        The file's encoding, if it is neither UTF-8 nor the task's.
    context
        For a file with a row per turn, in place of the task's: `all`, or a number of earlier turns.
    trust_code
        Run the code of a probe or a model that the sweep's folder holds or names.
    seed
        Which replicate answers.
    """
    from sweeper.space.data_spec import parse_columns, parse_context
    from trainables.data.files.new_rows import encoding_of, read_new_rows

    for given, what in ((file, "examples"), (Path(space), "probe")):
        if to and to.exists() and given.exists() and to.samefile(given):
            raise BadInput(f"--to {to} would overwrite the {what}. Choose another file.")
    named, window = parse_columns(columns), parse_context(context)
    probe = _probe(space, out, cell, model_seed, seed, trust_code)
    encoding = encoding or encoding_of(file, probe._reading)
    note = cache(lambda note: print(f"note: {one_line(note)}", file=sys.stderr))
    parts = partial(read_new_rows, file, probe._reading, named, encoding, window, note)
    if to:
        to.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(to, allowed_by([file], to.parent)) as written:
            written.writelines(text.encode() for text in _labelled(probe, parts, note, bar=True))
    else:
        for text in _labelled(probe, parts, note, bar=not sys.stdout.isatty()):
            terminal.console().out(shown(text), end="")


def _probe(
    space: str, out: Path, cell: Cell, model_seed: int, seed: int, trust_code: bool
) -> "TrainedProbe":
    if not space.endswith(".safetensors"):
        from sweeper.api.result import load

        return load(space, out)._cell(cell.given, trust_code).trained(model_seed, seed)
    from sweeper.api.exports import load_probe

    if cell.given.keys() - {"model"} or seed or model_seed:
        raise BadInput(f"{space} holds one probe, so it takes no coordinates and no seed.")
    return load_probe(space, cell.model, trust_code=trust_code)


def _labelled(
    probe: "TrainedProbe",
    parts: Callable[[], Iterable[dict["Row", Dialog]]],
    note: "Note",
    *,
    bar: bool,
) -> Iterator[str]:
    """The CSV's text, bit by bit. All rows are read first, so a bad one costs no model's time."""
    from sweeper.cli.labelled_csv import Table

    table = Table()
    for last in parts():
        table.see(last)
    again = [last] if table.rows == len(last) else parts()
    batches = (
        rows[start : start + ROWS_AT_ONCE]
        for rows in (list(part.items()) for part in again)
        for start in range(0, len(rows), ROWS_AT_ONCE)
    )
    screen = terminal.console(sys.stderr)
    is_hidden = not (bar and screen.is_terminal)
    with Progress(console=screen, transient=True, redirect_stdout=False, disable=is_hidden) as bars:
        done = bars.add_task(f"{table.rows:,} rows", total=table.rows)
        for number, rows in enumerate(batches):
            answers = probe._answers([dialog for _, dialog in rows])
            if number == 0:
                yield table.header(["predicted", *list(answers)[1:]], note)
            values = (own if isinstance(own, list) else own.tolist() for own in answers.values())
            yield table.lines(rows, zip(*values, strict=True))
            bars.advance(done, len(rows))
