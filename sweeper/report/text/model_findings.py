"""Whether one model is better than another, task by task. No average over tasks ranks them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeper.report.text import fairness, wording
from sweeper.stats.contrasts import MODELS, best_probes
from sweeper.stats.differences import Difference, Gap
from sweeper.stats.study import Cell, Study

MOST_NAMED = 4  # pairs of models, or probes, in one sentence


class Match(NamedTuple):
    """A cell of each of two models."""

    one: Cell
    other: Cell
    gap: Gap

    @property
    def names(self) -> tuple[str, str]:
        return wording.model_name(*self.one.at[:2]), wording.model_name(*self.other.at[:2])

    @property
    def probes(self) -> list[str]:
        """The names of the two probes, or one name if they are the same."""
        return list(dict.fromkeys(wording.probe_name(cell.at) for cell in (self.one, self.other)))

    @property
    def leader_first(self) -> "Match":
        if self.gap.size >= 0:
            return self
        return Match(self.other, self.one, self.gap.reversed)


def model_findings(study: Study, differences: Sequence[Difference]) -> Iterator[str]:
    """A paragraph for each task on which models can be compared."""
    tasks: dict[str, dict[frozenset[str], list[Match]]] = defaultdict(lambda: defaultdict(list))
    # Two best probes may be listed under another contrast, such as combined minus GloVe.
    best = {frozenset((pair.one.at, pair.other.at)) for pair in best_probes(study)}
    for row in differences:
        if row.rival:
            for task, gap in row.tasks.items():
                one, other = (study.cells[at._replace(task=task)] for at in (row.at, row.rival))
                if row.contrast is MODELS or frozenset((one.at, other.at)) in best:
                    match = Match(one, other, gap)
                    tasks[task][frozenset(match.names)].append(match)
    tied: dict[str, list[Match]] = {}
    for task in filter(tasks.__contains__, study.tasks):
        pairs = list(tasks[task].values())
        chosen = [_chosen(matches) for matches in pairs]
        if pairs[1:] and all(match.gap.judged and not match.gap.clear for match in chosen):
            tied[task] = chosen
            continue
        sentences = _two(pairs[0]) if len(pairs) == 1 else _several(chosen)
        doubts = _doubts(chosen if pairs[1:] else pairs[0], study)
        yield f"On {task}, {' '.join([*sentences, *doubts])}"
    if tied:
        gap = max((m.leader_first.gap for own in tied.values() for m in own), key=lambda g: g.size)
        yield (
            f"On {wording.listed(tied, len(tied))}, none of the compared pairs of models differs "
            "by more than the noise, each model with its best probe on validation data. The "
            f"largest gap among them is {gap.text}."
        )


def _chosen(matches: Sequence[Match]) -> Match:
    """The match in which each model has its best probe on validation data."""
    return max(matches, key=lambda match: match.one.validation + match.other.validation)


def _two(matches: Sequence[Match]) -> Iterator[str]:
    match = _chosen(matches).leader_first
    (first, second), gap = match.names, match.gap
    if not gap.judged:
        yield f"there is no verdict on {first} and {second}, because {wording.NO_VERDICT}."
    elif gap.clear:
        yield f"{first} is ahead of {second} by more than the noise."
    else:
        yield f"the difference between {first} and {second} is within the noise."
    why = f", their best probe{'s' * (len(match.probes) - 1)} on validation data" * bool(
        matches[1:]
    )
    yield (
        f"With {' and '.join(match.probes)}{why}, their "
        f"{wording.METRICS[match.one.task.metric]} is {match.one.mean:.1f} and "
        f"{match.other.mean:.1f}, a difference of {gap.text}."
    )
    if gap.judged and matches[1:] and (alike := [m for m in matches if len(m.probes) == 1]):
        yield _where(alike)


def _where(matches: Sequence[Match]) -> str:
    probes: dict[str, list[str]] = defaultdict(list)
    for match in (match.leader_first for match in matches if match.gap.clear):
        probes[match.names[0]].append(wording.probe_name(match.one.at))
    among = f"Of the {wording.counted(len(matches), 'probe')} that both have"
    if not probes:
        return f"{among}, none shows a difference larger than the noise."
    leads = (
        f"{model} is ahead with {len(own):,} ({wording.listed(own, MOST_NAMED)})"
        for model, own in probes.items()
    )
    return f"{among}, {' and '.join(leads)}."


def _several(chosen: Sequence[Match]) -> Iterator[str]:
    judged = [match.leader_first for match in chosen if match.gap.judged]
    if not judged:
        yield f"there is no verdict on the models, because {wording.NO_VERDICT}."
        return
    clear = sorted((m for m in judged if m.gap.clear), key=lambda match: -match.gap.size)
    yield (
        f"{len(clear) or 'none'} of the {len(judged):,} pairs of models "
        f"{'differ' if clear[1:] else 'differs'} by more than the noise, each model with its "
        "best probe on validation data."
    )
    for match in clear[:MOST_NAMED]:
        yield (
            f"{match.names[0]} is ahead of {match.names[1]} by {match.gap.text} in "
            f"{wording.METRICS[match.one.task.metric]}, with {' and '.join(match.probes)}."
        )
    if rest := len(chosen) - len(judged):
        yield f"There is no verdict on {rest:,} more, because {wording.NO_VERDICT}."


def _doubts(matches: Sequence[Match], study: Study) -> Iterator[str]:
    sides = [(m.one, m.other) for m in matches if m.gap.clear]
    if any(study.rests_on_one_training(one.at, other.at) for one, other in sides):
        yield wording.ONE_TRAINING
    readings = ({c.at.model: c.reading for c in both if c.reading} for both in sides)
    if any(map(fairness.unlike_readers, readings)):
        yield "The models read the text differently, which may be the cause."
