"""The statistics of one or more sweeps, which the tables, the report and the terminal share."""

import math
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from sweeper.report import chance
from sweeper.space.coordinates import Coordinates
from sweeper.stats.best import best_of, leader
from sweeper.stats.contrasts import ASKED, WORDS, Contrast, candidates
from sweeper.stats.correlation import Correlation, correlate, settings
from sweeper.stats.differences import Comparisons, Difference, Gap
from sweeper.stats.merged import AVERAGE, Cell, Merged, grouped
from sweeper.stats.mistakes import confusion, lacks_negatives
from sweeper.stats.significance import Welch, welch_tests
from trainables.probes.methods import Metric


class BestProbe(NamedTuple):
    """A model's best probe of a task."""

    scored: Cell  # the whole procedure, with its choice of a probe
    leader: Cell  # the probe that it chooses on all the data
    among: int  # how many probes it chooses from
    low: float
    high: float
    over_words: Difference | None
    over_asking: Difference | None
    over_majority: Gap | None
    guessing: float
    is_readable: bool  # whether it clearly beats guessing

    @property
    def score(self) -> Gap:
        return Gap(self.scored.mean or 0, self.low, self.high)

    @property
    def baselines(self) -> dict[str, Difference]:
        """Its leads over the baselines that read the text, by their plain names."""
        pairs = {"counting words": self.over_words, "asking the model": self.over_asking}
        return {name: pair for name, pair in pairs.items() if pair}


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

    def interval(self, cell: Cell) -> tuple[float, float]:
        """The 95% interval of a cell's score, or NaN where its noise is unknown."""
        gap = self._comparisons.alone(cell) if cell.complete else Gap(math.nan)
        return gap.low, gap.high

    @cached_property
    def best_probes(self) -> list[BestProbe]:
        words, asked = (
            {(p.one.subject, p.one.at.task): p for p in self.differences if p.contrast is contrast}
            for contrast in (WORDS, ASKED)
        )
        baselines = (c for c in self.cells.values() if c.at.method == "majority" and c.complete)
        majorities, found = {cell.at.task: cell for cell in baselines}, []
        for key, cells in (every := candidates(self)).items():
            scored, majority = best_of(cells), majorities.get(key[1])
            lead = self._comparisons.alone(scored, majority) if majority else None
            low, high = self.interval(scored)
            over = words.get(key), asked.get(key), lead
            bar = chance.guessing(scored)
            verdict = bar, chance.is_above(scored.mean or 0, low, bar, len(every))
            found.append(BestProbe(scored, leader(cells), len(cells), low, high, *over, *verdict))
        return found

    @cached_property
    def contenders(self) -> dict[str, list[BestProbe]]:
        """Each task's best probes, without snapshots and shuffled models if it has others."""

        def is_control(probe: BestProbe) -> bool:
            return bool(probe.scored.snapshot) or probe.scored.at.dialog_training == "shuffled"

        found = grouped(self.best_probes, lambda probe: probe.scored.at.task)
        return {
            task: [probe for probe in found[task] if not is_control(probe)] or found[task]
            for task in self.tasks
            if task in found
        }

    def recall(self, cell: Cell) -> Gap | None:
        """What a detector catches at 1% false alarms, if there are enough negatives to show it."""
        is_shown = cell.task.positive and not lacks_negatives(cell)
        return self.estimate(cell, "recall_at_1") if is_shown else None

    def estimate(self, cell: Cell, metric: Metric) -> Gap | None:
        """A complete cell's score under any metric, with its interval."""
        return self._comparisons.alone(other) if (other := cell.judged_by(metric)) else None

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
    def main_correlation(self) -> Correlation | None:
        """The one that gets a verdict. It is never chosen by its r."""
        wanted = [(first, "all", AVERAGE) for first in settings(self.correlations)[:1]]
        rows = (row for row in self.correlations if (row.setting, row.group, row.task) in wanted)
        return next((row for row in rows if row.leading), None)

    @cached_property
    def best(self) -> dict[str, Cell]:
        """Per task, the finished cell that is best on validation data.

        A control or a baseline is taken only where there is no other. Of equals, the first wins, as
        it does among a model's own probes.
        """

        def rank(cell: Cell) -> tuple[bool, bool, float]:
            return cell.at.perturbation == "none", not cell.is_baseline, cell.validation

        finished = (cell for cell in self.probes if cell.complete)
        rivals = grouped(finished, lambda cell: (cell.subject, cell.at.task, rank(cell)[:2]))
        leaders = grouped(map(leader, rivals.values()), lambda cell: cell.at.task)
        return {task: max(leaders[task], key=rank) for task in self.tasks if task in leaders}

    @cached_property
    def confusions(self) -> dict[str, Counter[tuple[str, str]]]:
        """The counts of each task's best cell."""
        return {task: counts for task, cell in self.best.items() if (counts := confusion(cell))}
