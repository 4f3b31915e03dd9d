"""The statistics of one or more sweeps, which the tables, the report and the terminal share."""

from collections import Counter
from functools import cached_property

from sweeper.results.outcome import Outcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.contrasts import Contrast
from sweeper.stats.correlation import Correlation, Setting, correlate
from sweeper.stats.diagnostics import best_cells, confusion
from sweeper.stats.differences import Comparisons, Difference, differences
from sweeper.stats.significance import Welch, welch_tests
from sweeper.stats.study import AVERAGE, Cell, merge
from trainables.models.readout import Readout


class Analysis:
    """Each statistic is computed when it is first asked for, and then kept."""

    def __init__(self, *outcomes: Outcome) -> None:
        self.outcomes = outcomes
        self.study = merge(outcomes)

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons(self.study)

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.study, self.comparisons)

    @cached_property
    def tests(self) -> dict[Coordinates, Welch]:
        return welch_tests(self.study)

    @cached_property
    def correlations(self) -> list[Correlation]:
        return correlate(self.study)

    @cached_property
    def best(self) -> dict[str, Cell]:
        return best_cells(self.study)

    @cached_property
    def confusions(self) -> dict[str, Counter[tuple[str, str]]]:
        """The counts of each task's best cell."""
        return {task: confusion(cell) for task, cell in self.best.items()}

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
