"""Everything that the report says about a study, computed once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweeper.config.coordinates import Coordinates
from sweeper.summary.outcome import Outcome
from sweeper.summary.stats.contrasts import Contrast
from sweeper.summary.stats.correlation import Correlation, Setting, correlate
from sweeper.summary.stats.diagnostics import best_cells, confusion
from sweeper.summary.stats.differences import Comparisons, Difference, differences
from sweeper.summary.stats.significance import Welch, welch_tests
from sweeper.summary.study import AVERAGE, Cell, Study, merge
from sweeper.summary.tables.layout import AccuracyTable, accuracy_table
from trainables.models.readout import Readout


@dataclass(frozen=True)
class Analysis:
    study: Study
    table: AccuracyTable
    tests: Mapping[Coordinates, Welch]
    correlations: Sequence[Correlation]
    differences: Sequence[Difference]
    best: Mapping[str, Cell]  # by task
    confusions: Mapping[str, Counter[tuple[str, str]]]  # of each task's best cell

    @property
    def contrasts(self) -> dict[Contrast, list[Difference]]:
        found: dict[Contrast, list[Difference]] = {}
        for row in self.differences:
            found.setdefault(row.contrast, []).append(row)
        return found

    @property
    def settings(self) -> list[Setting]:
        """The settings, in an order that ignores r, so that the first is not cherry-picked."""
        pooled = [
            r for r in self.correlations if (r.group, r.task) == ("all", AVERAGE) and r.leading
        ]
        pooled.sort(
            key=lambda row: (
                row.setting.perturbation != "none",
                -len(row.tasks),
                -row.n,
                Readout.of(row.setting.representation).vectors != "states",
                row.setting.representation != "states",
            )
        )
        return [row.setting for row in pooled]


def analyse(outcomes: Sequence[Outcome]) -> Analysis:
    study = merge(outcomes)
    best, comparisons = best_cells(study), Comparisons(study)
    return Analysis(
        study,
        accuracy_table(study, comparisons),
        welch_tests(study),
        correlate(study),
        differences(study, comparisons),
        best,
        {task: confusion(cell) for task, cell in best.items()},
    )
