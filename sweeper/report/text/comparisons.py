"""The findings on differences: which model is better, and what changes a model's score."""

from collections.abc import Iterator, Sequence

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.stats.best import CHOSEN
from sweeper.stats.contrasts import (
    ASKED,
    BEST,
    LAYERS,
    METHODS,
    MODELS,
    PERTURBATIONS,
    POOLINGS,
    WORDS,
)
from sweeper.stats.differences import Difference
from sweeper.stats.merged import grouped

MOST_NAMED = 4  # pairs of models, or probes, in one sentence
MOST_PLACES = 3  # values of a coordinate, where it decides which side is ahead
NO_VERDICT = "that takes at least two seeds and two test dialogs"
WHERE = {"representation": "on", "method": "under", "task": "on", "model": "for"}


def model_findings(analysis: Analysis) -> Iterator[str]:
    """A paragraph for each task on which models can be compared. No average ranks them."""
    matches = (pair for pair in analysis.differences if pair.contrast is MODELS or pair.is_best)
    by_task = grouped((pair.leader_first for pair in matches), lambda pair: pair.one.at.task)
    tied: dict[str, list[Difference]] = {}
    for task in (task for task in analysis.tasks if task in by_task):
        pairs = by_task[task]
        chosen = [_chosen(own) for own in grouped(pairs, lambda p: frozenset(_models(p))).values()]
        if len(chosen) == 1:
            yield " ".join([f"On {task},", *_two(pairs), *_doubts(pairs, analysis)])
        elif all(pair.gap.judged and not pair.gap.clear for pair in chosen):
            tied[task] = chosen
        else:
            yield " ".join([f"On {task},", *_several(chosen), *_doubts(chosen, analysis)])
    if tied:
        gap = max((pair.gap for own in tied.values() for pair in own), key=lambda gap: gap.size)
        yield (
            f"On {', '.join(tied)}, none of the compared pairs of models differs by more than the "
            "noise, each model with its best probe on validation data. The largest gap among them "
            f"is {wording.points(gap)}."
        )


def _models(pair: Difference) -> list[str]:
    """The names of the two models, or one name if they are the same."""
    return list(dict.fromkeys(wording.model_name(cell.subject) for cell in (pair.one, pair.other)))


def _probes(pair: Difference) -> list[str]:
    return list(dict.fromkeys(map(wording.probe_name, pair.sides)))


def _chosen(pairs: Sequence[Difference]) -> Difference:
    """The pair in which each model has its best probe on validation data."""
    return max(pairs, key=lambda pair: (pair.is_best, pair.one.validation + pair.other.validation))


def _two(pairs: Sequence[Difference]) -> Iterator[str]:
    pair = _chosen(pairs)
    (first, second), probes = _models(pair), _probes(pair)
    if not pair.gap.judged:
        yield f"there is no verdict on {first} and {second}, because {NO_VERDICT}."
    elif pair.gap.clear:
        yield f"{first} is ahead of {second} by more than the noise."
    else:
        yield f"the difference between {first} and {second} is within the noise."
    why = f", their best {'probes' if probes[1:] else 'probe'} on validation data"
    yield (
        f"With {' and '.join(probes)}{why if pairs[1:] else ''}, their "
        f"{wording.METRICS[pair.one.task.metric]} is {pair.one.mean:.1f} and "
        f"{pair.other.mean:.1f}, a difference of {wording.points(pair.gap)}."
    )
    alike = [p for p in pairs if len(_probes(p)) == 1 and p.one.at.representation != CHOSEN]
    if pair.gap.judged and pairs[1:] and alike:
        wins = grouped((p for p in alike if p.gap.clear), lambda p: _models(p)[0])
        leads = " and ".join(
            f"{model} is ahead with {len(own):,} "
            f"({wording.listed((_probes(p)[0] for p in own), MOST_NAMED)})"
            for model, own in wins.items()
        )
        among = f"Of the {wording.counted(len(alike), 'probe')} that both have"
        yield f"{among}, {leads or 'none shows a difference larger than the noise'}."


def _several(chosen: Sequence[Difference]) -> Iterator[str]:
    judged = [pair for pair in chosen if pair.gap.judged]
    if not judged:
        yield f"there is no verdict on the models, because {NO_VERDICT}."
        return
    clear = sorted((pair for pair in judged if pair.gap.clear), key=lambda pair: -pair.gap.size)
    yield (
        f"{len(clear) or 'none'} of the {len(judged):,} pairs of models "
        f"{'differ' if clear[1:] else 'differs'} by more than the noise, each model with its "
        "best probe on validation data."
    )
    for pair in clear[:MOST_NAMED]:
        yield (
            f"{' is ahead of '.join(_models(pair))} by {wording.points(pair.gap)} in "
            f"{wording.METRICS[pair.one.task.metric]}, with {' and '.join(_probes(pair))}."
        )
    if rest := len(chosen) - len(judged):
        yield f"There is no verdict on {rest:,} more, because {NO_VERDICT}."


def _doubts(pairs: Sequence[Difference], analysis: Analysis) -> Iterator[str]:
    """What else than the models themselves may have caused the clear gaps between them."""
    sides = [(p.one, p.other) for p in pairs if p.gap.clear and p.one.subject != p.other.subject]
    if any(analysis.is_trained_once(cell.subject) for both in sides for cell in both):
        yield "A model was trained only once, so another training run could differ."
    if any(fairness.unlike_readers(fairness.models_of(both)) for both in sides):
        yield "The models read the text differently, which may be the cause."


def contrast_findings(analysis: Analysis) -> Iterator[str]:
    """A paragraph for each two methods, representations or controls.

    Gaps between two perturbed cells are left out, since they say nothing about the unperturbed
    models.
    """
    plain = (pair for pair in analysis.differences if pair.one.at.perturbation == "none")
    within = (pair for pair in plain if pair.contrast not in (MODELS, BEST, WORDS, ASKED))
    for sides, pairs in grouped(within, _sides).items():
        yield " ".join(_answer(sides, pairs, analysis))


def _sides(pair: Difference) -> tuple[str, str]:
    if pair.contrast is METHODS:
        return pair.one.at.method, pair.other.at.method
    if pair.contrast is LAYERS:
        return "another layer", "the deepest layer probed"
    if pair.contrast is PERTURBATIONS:
        return "the unperturbed model", pair.other.at.perturbation
    if pair.contrast is POOLINGS:
        return f"the pooling :{pair.one.readout.pooling}", "the mean"
    return wording.SIDES[pair.contrast.name]


def _answer(
    sides: tuple[str, str], pairs: Sequence[Difference], analysis: Analysis
) -> Iterator[str]:
    between = f"between {sides[0]} and {sides[1]}"
    judged = [pair for pair in pairs if pair.gap.judged]
    if not judged:
        yield f"There is no verdict on the difference {between}, because {NO_VERDICT}."
        return
    if any(pair.gap.clear for pair in judged):
        yield from _leads(sides, judged)
        yield from _doubts(judged, analysis)
    else:
        yield from _within_the_noise(sides, judged)
    if rest := len(pairs) - len(judged):
        yield f"There is no verdict on {rest:,} more, because {NO_VERDICT}."


def _within_the_noise(sides: tuple[str, str], judged: Sequence[Difference]) -> Iterator[str]:
    gaps, between = [pair.gap for pair in judged], f"{sides[0]} and {sides[1]}"
    if len(gaps) == 1:
        yield f"Of {between}, {wording.lead(sides, gaps[0])}."
        return
    sizes = [gap.size for gap in gaps]
    yield f"None of the {len(gaps):,} differences between {between} is beyond the noise."
    yield f"They run from {min(sizes):+.1f} to {max(sizes):+.1f} points for {sides[0]}."
    yield (
        f"In truth {sides[0]} may lead by up to {max(gap.high for gap in gaps):.1f} points, or "
        f"{sides[1]} by up to {-min(gap.low for gap in gaps):.1f}."
    )


def _leads(sides: tuple[str, str], judged: Sequence[Difference]) -> Iterator[str]:
    ahead = [pair for pair in judged if pair.gap.low > 0]
    behind = [pair for pair in judged if pair.gap.high < 0]
    (leader, other), clear, total = sides, ahead + behind, len(judged)
    if len(behind) > len(ahead):
        leader, other, ahead, behind = other, leader, behind, ahead
    largest = _gap(max(clear, key=lambda pair: abs(pair.gap.size)).leader_first)
    if total == 1:
        yield f"The score is higher with {leader} than with {other} by {largest}."
        yield "That is beyond the noise."
        return
    if behind:
        here, there = _places(ahead, behind)
        yield f"Whether {leader} or {other} gives the higher score depends on the case."
        yield (
            f"Beyond the noise, it is higher with {leader} in {len(ahead):,} of {total:,} "
            f"comparisons{here}, by {_span(ahead)}, and with {other} in {len(behind):,}{there}, "
            f"by {_span(behind)}."
        )
    else:
        share = f"all {total:,}" if len(ahead) == total else f"{len(ahead):,} of {total:,}"
        yield (
            f"The score is higher with {leader} than with {other} in {share} comparisons, by "
            f"{_span(ahead)}, which is beyond the noise."
        )
    yield f"{'The largest gap' if clear[1:] else 'That gap'} is {largest}."
    if rest := total - len(clear):
        yield f"The other {f'{rest:,} are' if rest > 1 else 'one is'} within the noise."


def _gap(pair: Difference) -> str:
    models, probes = _models(pair), _probes(pair)
    if models[1:] and probes[1:]:
        where = f"{models[0]} with {probes[0]} over {models[1]} with {probes[1]}"
    else:
        where = f"{' over '.join(models)} with {' over '.join(probes)}"
    return f"{wording.points(pair.gap)} on {pair.one.at.task}, for {where}"


def _span(pairs: Sequence[Difference]) -> str:
    sizes = sorted(abs(pair.gap.size) for pair in pairs)
    return " to ".join(dict.fromkeys(f"{size:.1f}" for size in (sizes[0], sizes[-1]))) + " points"


def _places(*sides: Sequence[Difference]) -> list[str]:
    """Where each side is ahead, if one coordinate tells the two apart."""
    for axis, word in WHERE.items():
        if axis == sides[0][0].contrast.axis:  # the sides themselves differ in it
            continue
        one, other = (dict.fromkeys(getattr(pair.one.at, axis) for pair in side) for side in sides)
        if one.keys().isdisjoint(other) and max(len(one), len(other)) <= MOST_PLACES:
            return [f" ({word} {', '.join(values)})" for values in (one, other)]
    return ["", ""]
