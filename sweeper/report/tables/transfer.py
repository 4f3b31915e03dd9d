"""The matrix of the tasks that probes are trained on, against those that they are tested on."""

import math

from sweeper.report.analysis import Analysis
from sweeper.report.tables.sheets import Field, Section, Sheet
from sweeper.report.text import wording
from sweeper.stats.merged import Cell, grouped


def matrix(analysis: Analysis) -> Sheet:
    def field(cell: Cell | None) -> Field:
        if cell is None:
            return Field(wording.MISSING)
        low, high = analysis.interval(cell)
        bounds = "" if math.isnan(low) else wording.interval(low, high, ".1f")
        return Field(wording.number(cell.mean), small=bounds)

    trained = {task.transfer[0] for task in analysis.tasks.values() if task.transfer}
    plain = (c for c in analysis.probes if c.complete and c.at.perturbation == "none")
    best = (probe.scored for probe in analysis.best_probes)
    cells = [c for c in (*best, *(c for c in plain if c.is_baseline)) if _ends(c)[0] in trained]
    tested = list(dict.fromkeys(_ends(cell)[1] for cell in cells))
    sections = []
    for title, own in grouped(cells, _name).items():
        found = {_ends(cell): cell for cell in own}
        rows = [
            [Field(source), *(field(found.get((source, target))) for target in tested)]
            for source in dict.fromkeys(source for source, _ in found)
        ]
        sections.append(Section(title, rows))
    caption = (
        f"Test {wording.metric_name(analysis)} with its 95% interval, by the task that a probe was "
        "trained and chosen on (down) and the task that tests it (across). A transfer leaves out "
        "the examples that both tasks have."
    )
    return Sheet(caption, ["trained on", *tested], 1, sections, stacked=True)


def _ends(cell: Cell) -> tuple[str, str]:
    return cell.task.transfer or (cell.at.task, cell.at.task)


def _name(cell: Cell) -> str:
    model = wording.model_name(cell.subject)
    if cell.is_asked:
        return f"{model}: {cell.at.method}"
    return model if cell.is_baseline else f"{model}: its best probe"
