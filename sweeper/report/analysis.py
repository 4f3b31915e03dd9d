"""The statistics of one or more sweeps, which the tables, the report and the terminal share."""

from collections import Counter
from functools import cached_property

from sweeper.space.coordinates import Coordinates
from sweeper.stats.contrasts import Contrast
from sweeper.stats.correlation import Correlation, correlate
from sweeper.stats.differences import Comparisons, Difference
from sweeper.stats.merged import Cell, Merged, grouped
from sweeper.stats.mistakes import confusion
from sweeper.stats.significance import Welch, welch_tests


class Analysis(Merged):
    """The sweeps with their statistics. Each is computed when it is first asked for, and kept."""

    @cached_property
    def _comparisons(self) -> Comparisons:
        return Comparisons(self)

    @property
    def differences(self) -> list[Difference]:
        return self._comparisons.differences

    @cached_property
    def contrasts(self) -> dict[Contrast, list[list[Difference]]]:
        """The differences in rows, each of which has the same two probes on every task."""
        return {
            contrast: list(grouped(own, lambda pair: (pair.one.row, pair.other.row)).values())
            for contrast, own in grouped(self.differences, lambda pair: pair.contrast).items()
        }

    def is_averaged(self, contrast: Contrast) -> bool:
        """Whether its mean over tasks is shown. No mean ranks models or mixes metrics."""
        return contrast.axis != "model" and len(self.metrics) == 1

    @cached_property
    def leaders(self) -> set[Coordinates]:
        return self._comparisons.leaders()

    @cached_property
    def tests(self) -> dict[Coordinates, Welch]:
        return welch_tests(self)

    @cached_property
    def correlations(self) -> list[Correlation]:
        return correlate(self)

    @cached_property
    def best(self) -> dict[str, Cell]:
        """Per task, the finished cell that is best on validation data.

        A control or a baseline is taken only where there is no other.
        """
        finished = [cell for cell in self.probes if cell.complete]
        finished.sort(key=lambda c: (c.at.perturbation == "none", not c.is_baseline, c.validation))
        best = {cell.at.task: cell for cell in finished}
        return {task: best[task] for task in self.tasks if task in best}

    @cached_property
    def confusions(self) -> dict[str, Counter[tuple[str, str]]]:
        """The counts of each task's best cell."""
        return {task: confusion(cell) for task, cell in self.best.items()}
