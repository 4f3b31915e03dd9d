"""The findings on what changes a score: the method, the layer, the training or a control."""

from collections.abc import Iterator, Sequence

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.report.text.models import doubts, standings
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

MOST_BOUNDS = 3  # tasks whose largest possible gap is named


def contrast_findings(analysis: Analysis) -> Iterator[str]:
    """A paragraph for each two methods, representations or controls, and for two models' layers.

    Gaps between two perturbed cells are left out, since they say nothing about the models.
    """
    duels = {
        own.task: own.models for own in standings(analysis) if own.readable and not own.models[2:]
    }

    def is_told(pair: Difference) -> bool:
        if pair.contrast is MODELS:
            return pair.one.subject in duels.get(pair.one.at.task, ())
        return pair.one.at.perturbation == "none" and pair.contrast not in (BEST, WORDS, ASKED)

    told = filter(is_told, analysis.differences)
    for sides, pairs in grouped(told, lambda pair: _sides(pair, analysis)).items():
        if pairs[0].contrast is not MODELS:
            yield " ".join(_answer(sides, pairs, analysis))
        elif not all(pair.is_best for pair in pairs):
            yield " ".join(
                ["The models are also compared probe by probe.", *_answer(sides, pairs, analysis)]
            )


def _sides(pair: Difference, analysis: Analysis) -> tuple[str, ...]:
    if pair.contrast is MODELS:
        return tuple(wording.short_name(own.subject, analysis) for own in (pair.one, pair.other))
    if pair.contrast is METHODS:
        return pair.one.at.method, pair.other.at.method
    if pair.contrast is LAYERS:
        return "an earlier layer", "the deepest layer"
    if pair.contrast is PERTURBATIONS:
        return "the unperturbed model", pair.other.at.perturbation
    if pair.contrast is POOLINGS:
        return f"the pooling :{pair.one.readout.pooling}", "the mean"
    return wording.SIDES[pair.contrast.name]


def _answer(sides: Sequence[str], pairs: Sequence[Difference], analysis: Analysis) -> Iterator[str]:
    one, other = sides
    if not (judged := [pair for pair in pairs if pair.gap.judged]):
        yield f"The difference between {one} and {other} {wording.UNJUDGED}."
        return
    total = wording.counted(len(judged), "comparison")
    if not (clear := [pair for pair in judged if pair.gap.clear]):
        yield f"There is no clear difference between {one} and {other} in {total}."
        bounds = [
            f"{max(max(pair.gap.high, -pair.gap.low) for pair in own):.1f} points on {task}"
            for task, own in grouped(judged, lambda pair: pair.one.at.task).items()
        ]
        if len(bounds) <= MOST_BOUNDS:
            yield f"A gap of up to {' or '.join(bounds)} could have been missed."
        return
    ahead = sum(pair.gap.size > 0 for pair in clear)
    if 2 * ahead < len(clear):
        one, other, ahead = other, one, len(clear) - ahead
    lower = f", and lower in {len(clear) - ahead:,}" if ahead < len(clear) else ""
    share = f"in {ahead:,} of {total}{lower}"
    yield f"The score is clearly higher with {one} than with {other} {share}."
    pair = max(clear, key=lambda pair: abs(pair.gap.size)).leader_first
    models = (wording.short_name(cell.subject, analysis) for cell in (pair.one, pair.other))
    probes = map(wording.probe_name, pair.sides)
    where = ", ".join(" over ".join(dict.fromkeys(names)) for names in (models, probes))
    yield f"The largest gap is {wording.points(pair.gap)} on {pair.one.at.task}: {where}."
    if pair.contrast is not MODELS:  # the finding on the models has said it
        yield from doubts(clear, analysis)
