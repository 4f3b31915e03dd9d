"""The accuracy table in the papers' layout, ready for any format to draw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates
from sweeper.stats.differences import Comparisons
from sweeper.stats.significance import Welch
from sweeper.stats.study import AVERAGE, Cell, Study, overlaps, unseen

ACCURACY = "Test accuracy in percent"
LEGEND = (
    f"{ACCURACY}: mean ± standard deviation over replicates. Bold: ahead of all the "
    "model's other rows (of the column, for a model with one row) by more than the noise of test "
    "dialogs and seeds, adjusted for the number of comparisons. *: Li's mark for the higher of "
    "embeddings and states (Welch's p < 0.05), which sees seed noise only and is no verdict."
)
UNFINISHED = "†: an unfinished cell; the mean of its scored replicates is in no statistic."


@dataclass(frozen=True)
class Entry:
    mean: float | None = None
    sd: float | None = None
    state: str = "complete"
    cell: Cell | None = None
    test: Welch | None = None
    best: bool = False  # it has the highest mean among its rivals
    ahead: bool = False  # it also leads each rival by more than the noise

    @property
    def figure(self) -> str:
        """The mean, or the state of a cell that has none."""
        unscored = self.mean is None and self.state != "complete"
        return self.state if unscored else wording.number(self.mean)

    @property
    def mark(self) -> str:
        if self.mean is not None and self.state != "complete":
            return "†"
        return "*" if self.test and self.test.starred else ""

    @property
    def spread(self) -> str:
        return "" if self.sd is None else f"±{self.sd:.1f}"

    @property
    def final(self) -> float | None:
        return self.mean if self.state == "complete" else None


@dataclass(frozen=True)
class Row:
    method: str
    representation: str  # with its perturbation
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Block:
    """The rows of one model."""

    model: str
    fit: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class AccuracyTable:
    columns: Sequence[str]
    majority: Row
    blocks: Sequence[Block]
    scale: str = ACCURACY
    notes: Sequence[str] = ()

    @property
    def legend(self) -> str:
        entries = (entry for block in self.blocks for row in block.rows for entry in row.entries)
        legend = self.scale + LEGEND.removeprefix(ACCURACY)
        unfinished = [UNFINISHED] if any(e.mark == "†" for e in entries) else []
        return " ".join([legend, *unfinished, *self.notes])


def accuracy_table(analysis: Analysis) -> AccuracyTable:
    study, tests = analysis.study, analysis.tests
    tasks = list(study.tasks)
    averaged = len(tasks) > 1 and len(study.metrics) == 1
    finish = _with_average if averaged else list
    grouped: dict[tuple[str, str], dict[Coordinates, dict[str, Cell]]] = defaultdict(dict)
    for cell in study.probes:
        rows = grouped[cell.at.model, cell.at.dialog_training]
        rows.setdefault(cell.at._replace(task=""), {})[cell.at.task] = cell

    blocks = [
        Block(
            wording.model_name(model, training),
            _fit(study, model, training),
            [
                _row(at, finish([_entry(cells.get(task), tests) for task in tasks]))
                for at, cells in rows.items()
            ],
        )
        for (model, training), rows in grouped.items()
    ]
    everyone = [row for block in blocks for row in block.rows]
    rivals = [block.rows if len(block.rows) > 1 else everyone for block in blocks]
    blocks = [_mark_best(*both) for both in zip(blocks, rivals, strict=True)]
    ahead = _ahead(blocks, rivals, analysis.comparisons)
    table = AccuracyTable(
        [*tasks, AVERAGE] if averaged else tasks,
        Row("majority", "", finish([Entry(task.majority) for task in study.tasks.values()])),
        [_mark_ahead(block, ahead) for block in blocks],
        wording.scale(study),
        [wording.overlap(task) for task in study.tasks.values() if overlaps(task)],
    )
    for task in study.tasks.values():
        if overlaps(task) and unseen(task):
            table = _with_unseen(table, task.name)
    return table


def _with_unseen(table: AccuracyTable, task: str) -> AccuracyTable:
    """The table with a column for the task's unseen test examples, beside the task's own."""
    after = table.columns.index(task) + 1

    def wider(row: Row) -> Row:
        cell = row.entries[after - 1].cell
        entry = Entry(cell.mean_unseen, cell.sd_unseen, cell.outcome.state) if cell else Entry()
        return replace(row, entries=[*row.entries[:after], entry, *row.entries[after:]])

    return replace(
        table,
        columns=[*table.columns[:after], f"{task} (unseen)", *table.columns[after:]],
        majority=wider(table.majority),
        blocks=[replace(block, rows=[*map(wider, block.rows)]) for block in table.blocks],
    )


def _row(at: Coordinates, entries: Sequence[Entry]) -> Row:
    return Row(at.method, wording.perturbed(at.representation, at), entries)


def _entry(cell: Cell | None, tests: Mapping[Coordinates, Welch]) -> Entry:
    if not cell:
        return Entry()
    return Entry(cell.mean, cell.sd, cell.outcome.state, cell, tests.get(cell.at))


def _with_average(entries: list[Entry]) -> list[Entry]:
    means = [entry.final for entry in entries if entry.final is not None]
    return [*entries, Entry(fmean(means) if len(means) == len(entries) else None)]


def _mark_best(block: Block, rivals: Sequence[Row]) -> Block:
    def is_best(entry: Entry, column: int) -> bool:
        means = [mean for row in rivals if (mean := row.entries[column].final) is not None]
        # Figures that print alike are both best, and a figure without a rival is not.
        return entry.final is not None and len(means) > 1 and entry.figure == f"{max(means):.1f}"

    rows = [
        replace(row, entries=[replace(e, best=is_best(e, i)) for i, e in enumerate(row.entries)])
        for row in block.rows
    ]
    return replace(block, rows=rows)


def _ahead(
    blocks: Sequence[Block], rivals: Sequence[Sequence[Row]], comparisons: Comparisons
) -> set[Coordinates]:
    claims = []
    for block, rows in zip(blocks, rivals, strict=True):
        for column, entry in (place for row in block.rows for place in enumerate(row.entries)):
            if entry.best and entry.cell:
                others = (row.entries[column].cell for row in rows)
                own = [cell for cell in others if cell and cell.complete and cell is not entry.cell]
                claims.append((entry.cell, own))
    verdicts = zip(claims, comparisons.lead(claims), strict=True)
    return {cell.at for (cell, _), leads in verdicts if leads}


def _mark_ahead(block: Block, ahead: set[Coordinates]) -> Block:
    def marked(entry: Entry) -> Entry:
        return replace(entry, ahead=entry.cell is not None and entry.cell.at in ahead)

    rows = [replace(row, entries=[*map(marked, row.entries)]) for row in block.rows]
    return replace(block, rows=rows)


def _fit(study: Study, name: str, training: str) -> str:
    trained = [
        model.outcome for slot, model in study.models.items() if slot[:2] == (name, training)
    ]
    if not (fits := [model.fit for model in trained if model.fit]):
        return ""
    perplexity = fmean(fit.perplexity for fit in fits)
    bits = fmean(fit.bits_per_byte for fit in fits)
    runs = f", mean of {len(fits)} runs" if len(fits) > 1 else ""
    return f"perplexity {perplexity:,.1f}, {bits:.3f} bits per byte{runs}"
