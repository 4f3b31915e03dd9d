"""What changes a model's score: an answer for each two methods, representations or controls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates
from sweeper.stats.contrasts import BEST, LAYERS, METHODS, MODELS, PERTURBATIONS, POOLINGS
from sweeper.stats.differences import Difference, Gap
from sweeper.stats.study import Study
from trainables.models.readout import Readout

MOST_NAMED = 3  # values of a coordinate, where it decides which side is ahead
WHERE = {"representation": "on", "method": "under", "task": "on", "model": "for"}


class Compared(NamedTuple):
    gap: Gap
    row: Difference
    task: str

    @property
    def at(self) -> Coordinates:
        return self.row.at._replace(task=self.task)

    @property
    def text(self) -> str:
        """The gap, and the two cells with the higher first."""
        gap, sides = self.gap, [self.row.at, self.row.rival or self.row.at]
        if gap.size < 0:
            gap, sides = gap.reversed, sides[::-1]
        models = list(dict.fromkeys(wording.model_name(*at[:2]) for at in sides))
        probes = list(dict.fromkeys(map(wording.probe_name, sides)))
        if models[1:] and probes[1:]:
            where = " over ".join(map(" with ".join, zip(models, probes, strict=True)))
        else:
            where = f"{' over '.join(models)} with {' over '.join(probes)}"
        return f"{gap.text} on {self.task}, for {where}"


def contrast_findings(study: Study, differences: Sequence[Difference]) -> Iterator[str]:
    """A paragraph for each contrast.

    Gaps between two perturbed cells are left out, since they say nothing about the unperturbed
    models.
    """
    groups: dict[tuple[str, str], list[Compared]] = defaultdict(list)
    for row in differences:
        if row.at.perturbation == "none" and row.contrast not in (MODELS, BEST):
            groups[_sides(row)] += [Compared(gap, row, task) for task, gap in row.tasks.items()]
    for sides, compared in groups.items():
        yield " ".join(_answer(sides, compared, study))


def _sides(row: Difference) -> tuple[str, str]:
    rival = row.rival or row.at
    if row.contrast is METHODS:
        return row.at.method, rival.method
    if row.contrast is LAYERS:
        return "another layer", "the deepest layer probed"
    if row.contrast is PERTURBATIONS:
        return "the unperturbed model", rival.perturbation
    if row.contrast is POOLINGS:
        return f"the pooling :{Readout.of(row.at.representation).pooling}", row.contrast.second
    return row.contrast.first, row.contrast.second


def _answer(sides: tuple[str, str], compared: Sequence[Compared], study: Study) -> Iterator[str]:
    between = f"between {sides[0]} and {sides[1]}"
    judged = [each for each in compared if each.gap.judged]
    if not judged:
        yield f"There is no verdict on the difference {between}, because {wording.NO_VERDICT}."
        return
    ahead = [each for each in judged if each.gap.low > 0]
    behind = [each for each in judged if each.gap.high < 0]
    if clear := ahead + behind:
        yield from _leads(dict(zip(sides, (ahead, behind), strict=True)), len(judged))
        if any(study.rests_on_one_training(c.row.at, c.row.rival or c.row.at) for c in clear):
            yield wording.ONE_TRAINING
    else:
        yield from _ties(between, sides[0], judged)
    if rest := len(compared) - len(judged):
        yield f"There is no verdict on {rest:,} more, because {wording.NO_VERDICT}."


def _ties(between: str, first: str, judged: Sequence[Compared]) -> Iterator[str]:
    sizes = [each.gap.size for each in judged]
    room = max(max(each.gap.high, -each.gap.low) for each in judged)
    if judged[1:]:
        yield f"None of the {len(judged):,} differences {between} is beyond the noise."
        yield f"They run from {min(sizes):+.1f} to {max(sizes):+.1f} points for {first}."
    else:
        yield f"The difference {between}, {abs(sizes[0]):.1f} points, is within the noise."
    yield f"A true gap of up to {room:.1f} points cannot be ruled out."


def _leads(wins: dict[str, list[Compared]], judged: int) -> Iterator[str]:
    leaders = sorted((side for side in wins if wins[side]), key=lambda side: -len(wins[side]))
    leader, other = leaders[0], next(side for side in wins if side != leaders[0])
    clear = [each for own in wins.values() for each in own]
    if judged == 1:
        yield f"The score is higher with {leader} than with {other} by {clear[0].text}."
        yield "That is beyond the noise."
        return
    if leaders[1:]:
        places = _places(wins[leader], wins[other])
        yield f"Whether {leader} or {other} gives the higher score depends on the case."
        yield (
            f"Beyond the noise, it is higher with {leader} in {len(wins[leader]):,} of {judged:,} "
            f"comparisons{places[0]}, by {_span(wins[leader])}, and with {other} in "
            f"{len(wins[other]):,}{places[1]}, by {_span(wins[other])}."
        )
    else:
        share = f"all {judged:,}" if len(clear) == judged else f"{len(clear):,} of {judged:,}"
        yield (
            f"The score is higher with {leader} than with {other} in {share} comparisons, by "
            f"{_span(clear)}, which is beyond the noise."
        )
    largest = max(clear, key=lambda each: abs(each.gap.size))
    yield f"{'The largest gap' if clear[1:] else 'That gap'} is {largest.text}."
    if rest := judged - len(clear):
        yield f"The other {f'{rest:,} are' if rest > 1 else 'one is'} within the noise."


def _span(compared: Sequence[Compared]) -> str:
    sizes = sorted(abs(each.gap.size) for each in compared)
    return " to ".join(dict.fromkeys(f"{size:.1f}" for size in (sizes[0], sizes[-1]))) + " points"


def _places(*sides: Sequence[Compared]) -> list[str]:
    """Where each side is ahead, if one coordinate tells the two apart."""
    for axis, word in WHERE.items():
        if axis == sides[0][0].row.contrast.axis:  # the sides themselves differ in it
            continue
        one, other = (dict.fromkeys(getattr(each.at, axis) for each in side) for side in sides)
        if one.keys().isdisjoint(other) and max(len(one), len(other)) <= MOST_NAMED:
            return [f" ({word} {', '.join(values)})" for values in (one, other)]
    return ["", ""]
