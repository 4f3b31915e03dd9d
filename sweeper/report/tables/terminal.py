"""What a run prints when it ends: the table, which model is better, correlations and warnings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from sweeper.report.analysis import Analysis
from sweeper.report.tables.layout import AccuracyTable, Entry, Row, accuracy_table
from sweeper.report.text import wording
from sweeper.report.text.absurdities import ABSURDITIES
from sweeper.report.text.escaping import one_line
from sweeper.report.text.model_findings import model_findings
from sweeper.stats.correlation import MEASURES, Correlation, headlines
from sweeper.stats.study import Study

INLINE, STACKED = len("100.0*±10.0"), len("100.0*")  # the deviation beside the mean, or under it
WIDEST_LABEL = 26
MOST_CASES = 3  # of each warning; the report has all


def render(analysis: Analysis) -> RenderableType:
    study, table = analysis.study, accuracy_table(analysis)
    answers = model_findings(study, analysis.differences)
    return Group(
        _text(f"{study.title}: {wording.progress(study)}", "bold"),
        *(_text(caveat, "yellow") for caveat in wording.caveats(study)),
        _Accuracies(table),
        _text(table.legend, "dim"),
        Text(),
        *(line for answer in answers for line in (_text(answer), Text())),
        *_correlations(analysis),
        *_absurdities(study),
    )


def _text(text: str, style: str = "") -> Text:
    """One line as a `Text`, because Rich would read markup in a plain string."""
    return Text(one_line(text), style)


@dataclass(frozen=True)
class _Accuracies:
    """Fits the table to the terminal: first by stacking, then by splitting the tasks."""

    table: AccuracyTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [self.table.majority, *(row for block in self.table.blocks for row in block.rows)]
        names, room = self.table.columns, options.max_width
        labels = [cell_len(f"{row.method} {row.representation}") for row in rows]
        label = min(max(labels), WIDEST_LABEL)
        stacked = label + len(names) * (INLINE + 1) > room
        if stacked:
            words = (word for row in rows for word in (row.method, *row.representation.split()))
            label = min(max(map(cell_len, words)), WIDEST_LABEL)
        least = STACKED if stacked else INLINE
        parts = math.ceil(len(names) / max(1, (room - label) // (least + 1)))
        for part in range(parts):
            columns = range(len(names) * part // parts, len(names) * (part + 1) // parts)
            widths = dict.fromkeys(columns, least)
            spare = room - label - len(columns) * (least + 1)
            for column in sorted(columns, key=lambda column: cell_len(names[column])):
                extra = max(0, min(spare, cell_len(names[column]) - least))
                widths[column], spare = least + extra, spare - extra
            yield from self._part(label, widths, stacked)

    def _part(self, label: int, widths: dict[int, int], stacked: bool) -> Iterator[RenderableType]:
        # One grid per model, all of the same widths, lets a model's name span the columns.
        def grid(*lines: Sequence[Text]) -> Table:
            sizes = [label, *(width + 1 for width in widths.values())]
            table = Table.grid(*(Column(width=size, overflow="fold") for size in sizes))
            for line in lines:
                table.add_row(*line)
            return table

        def line(row: Row) -> list[Text]:
            words = [one_line(word) for word in (row.method, row.representation) if word]
            entries = [_right(_entry(row.entries[c], stacked), w) for c, w in widths.items()]
            return [Text(("\n" if stacked else " ").join(words)), *entries]

        heads = [_right(_head(self.table.columns[c], w), w) for c, w in widths.items()]
        rule = Text("─" * (label + sum(widths.values()) + len(widths)), "dim")
        yield from (Text(), grid([Text(), *heads]), rule, grid(line(self.table.majority)))
        for block in self.table.blocks:
            yield Text.assemble(_text(block.model, "bold cyan"), "  ", _text(block.fit, "cyan"))
            yield grid(*map(line, block.rows))
        yield rule


def _right(lines: Iterable[Text], width: int) -> Text:
    """Right-align by hand, since Rich drops the trailing spaces that line up decimal points."""
    return Text("\n").join(Text(" " * (width + 1 - line.cell_len)) + line for line in lines)


def _head(name: str, width: int) -> list[Text]:
    """A column's heading, centred over the figures, which fill the column's minimum width."""
    pieces = chop_cells(one_line(name), width)
    return [Text(piece.center(min(width, INLINE)), "bold") for piece in pieces]


def _entry(entry: Entry, stacked: bool) -> list[Text]:
    style = "bold" if entry.ahead else {"failed": "red", "pending": "dim"}.get(entry.state, "")
    if entry.figure in ("failed", "pending"):
        return [Text("to do" if stacked and entry.state == "pending" else entry.figure, style)]
    mean = Text(f"{entry.figure}{entry.mark:1}", style)
    if not stacked:
        return [Text.assemble(mean, (f"{entry.spread:5}", "dim"))]
    return [mean, Text(f"{entry.spread} ", "dim")] if entry.spread else [mean]


def _absurdities(study: Study) -> Iterator[RenderableType]:
    for title, (find, advice) in ABSURDITIES.items():
        if cases := list(dict.fromkeys(find(study))):
            yield from (Text(), _text(f"Warning: {title}. {advice}", "yellow"))
            yield from (_text(f"  {case}") for case in cases[:MOST_CASES])
            if rest := cases[MOST_CASES:]:
                yield _text(f"  The report lists {len(rest):,} more.", "dim")


def _correlations(analysis: Analysis) -> Iterator[RenderableType]:
    study, rows = analysis.study, headlines(analysis.correlations)
    found = [row for row in rows if row.pearson_r is not None]
    score = "each task's score" if study.metrics[1:] else f"average {wording.metric_name(study)}"
    for measure, name in MEASURES.items():
        if own := [row for row in found if row.measure == measure]:
            yield _text(f"{name.capitalize()} against {score}", "bold")
            yield from _estimates(own, study)
    reasons = wording.listed(note for row in rows if row.pearson_r is None for note in row.notes)
    if not found:
        said = f"No correlation of fit with {score}: {reasons}."
        yield _text(said if reasons else wording.no_correlation(study))
        return
    yield _text("r is Pearson's, rho Spearman's. Negative: a better fit, a higher score.", "dim")
    if found[1:]:
        yield _text(wording.UNADJUSTED, "dim")
    if reasons:
        yield _text(f"No r was computed for the other groups: {reasons}.", "dim")


def _estimates(rows: Sequence[Correlation], study: Study) -> Iterator[RenderableType]:
    notes = list(dict.fromkeys(note for row in rows for note in row.notes))
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    for head in ("probe", "models"):
        table.add_column(head, overflow="fold")
    for head in ("tasks", *wording.ESTIMATE_HEADS, ""):
        table.add_column(head, justify="right", no_wrap=True)
    for row in rows:
        marks = ",".join(str(notes.index(note) + 1) for note in row.notes)
        probe = wording.setting_name(row.setting, study)
        if study.metrics[1:]:  # then no row covers all tasks
            probe += f", {wording.task_name(row)}"
        fields = probe, row.group, str(len(row.tasks)), *wording.estimates(row)
        table.add_row(*map(_text, fields), _text(marks and f"({marks})", "dim"))
    yield table
    yield from (_text(f"({i}) {note}", "dim") for i, note in enumerate(notes, 1))
