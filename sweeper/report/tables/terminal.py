"""What a run prints when it ends: the answer, its findings, the table and the warnings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from sweeper.report.analysis import Analysis
from sweeper.report.tables import sheets
from sweeper.report.tables.sheets import Field, Sheet
from sweeper.report.text import wording
from sweeper.report.text.answer import answer
from sweeper.report.text.caveats import caveats
from sweeper.report.text.checks import warnings
from sweeper.report.text.escaping import one_line
from sweeper.report.text.findings import best_findings, correlation_findings
from sweeper.report.text.models import model_findings
from sweeper.report.text.use import use_findings
from sweeper.stats.correlation import headlines

WIDEST_NAME = 26  # characters; a longer one wraps
WIDEST_STACKED_HEAD = 8
MOST_CASES = 3  # of each warning; the report has all
STYLES = {"failed": "red", "pending": "dim"}


def render(analysis: Analysis) -> RenderableType:
    kinds = use_findings, best_findings, model_findings, correlation_findings
    findings = (finding for kind in kinds for finding in kind(analysis))
    rows = [row for row in headlines(analysis.correlations) if row.pearson_r is not None]
    return Group(
        _text(answer(analysis).sentence, "bold"),
        *(_text(str(caveat), "yellow") for caveat in caveats(analysis)),
        *(line for finding in findings for line in (Text(), _text(finding))),
        Text(),
        _text(f"{analysis.title}: {wording.progress(analysis)}", "bold"),
        _Fitted(sheets.accuracy(analysis)),
        *([_Fitted(sheets.correlations(rows, analysis))] if rows else []),
        *_warnings(analysis),
    )


def _text(text: str, style: str = "") -> Text:
    """One line as a `Text`, because Rich would read markup in a plain string."""
    return Text(one_line(text), style)


def _warnings(analysis: Analysis) -> Iterator[Text]:
    for notice in warnings(analysis, "serious"):
        yield from (Text(), _text(f"Warning: {notice.title}. {notice.remedy}", "yellow"))
        yield from (_text(f"  {case.text}") for case in notice.cases[:MOST_CASES])
        if rest := notice.cases[MOST_CASES:]:
            yield _text(f"  The report lists {len(rest):,} more.", "dim")


@dataclass(frozen=True)
class _Fitted:
    """A sheet that fits the terminal, by stacking each field's texts, and then by being split."""

    sheet: Sheet

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for stacked in (False, True):
            heads, sections = self._texts(stacked)
            columns = zip(*(row for rows in sections for row in rows), strict=True)
            label, *widths = (max(console.measure(t).maximum for t in own) for own in columns)
            label = min(label, WIDEST_NAME)
            widest = WIDEST_STACKED_HEAD if stacked else WIDEST_NAME
            for column, head in enumerate(heads):
                widths[column] = max(widths[column], min(head.cell_len, widest)) + 1
            if label + sum(widths) <= options.max_width:
                break
        for part in _parts(widths, options.max_width - label):
            # A grid for each section, all of the same widths, lets its title span the columns.
            sizes = [label + 1, *widths[part]]
            rule = Text("─" * (sum(sizes) - 1), "dim")
            yield from (Text(), _grid([[Text(), *heads[part]]], sizes), rule)
            for section, rows in zip(self.sheet.sections, sections, strict=True):
                if section.title:
                    title = _text(section.title, "bold")
                    yield Text.assemble(title, "  ", _text(section.aside), style="cyan")
                yield _grid([[name, *figures[part]] for name, *figures in rows], sizes)
            yield rule
        yield from (_text(self.sheet.caption, "dim"), Text())

    def _texts(self, stacked: bool) -> tuple[list[Text], list[list[list[Text]]]]:
        """The heads of the figures, and each section's rows with their names as one text."""
        sheet, names = self.sheet, self.sheet.names
        rooms = [max(len(field.text) for field in column) for column in sheet.columns[names:]]

        def row(fields: Sequence[Field]) -> list[Text]:
            words = (one_line(field.text) for field in fields[:names] if field.text)
            figures = (_figure(*own, stacked) for own in zip(fields[names:], rooms, strict=True))
            return [Text(("\n" if stacked else " ").join(words)), *figures]

        heads = zip(sheet.heads[names:], rooms, strict=True)
        sections = [[row(fields) for fields in section.rows] for section in sheet.sections]
        return [_text(head.rjust(room), "bold") for head, room in heads], sections


def _figure(field: Field, room: int, stacked: bool) -> Text:
    """A figure, padded so that the decimal points of a column line up."""
    style = "bold" if field.bold else STYLES.get(field.state, "")
    small = f"\n{field.small:>{room}}" if stacked and field.small else field.small
    return Text.assemble((f"{field.text:>{room}}{field.mark:1}", style), (small, "dim"))


def _parts(widths: Sequence[int], room: int) -> Iterator[slice]:
    """Runs of columns that fit into the room."""
    start = 0
    for end in range(1, len(widths)):
        if sum(widths[start : end + 1]) > room:
            yield slice(start, end)
            start = end
    yield slice(start, None)


def _grid(rows: Sequence[Sequence[Text]], sizes: Sequence[int]) -> Table:
    columns = (Column(width=size - 1, overflow="fold") for size in sizes)
    table = Table.grid(*columns, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row)
    return table
