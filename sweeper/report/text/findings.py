"""The findings that follow the answer, each computed from the numbers."""

from collections.abc import Iterator
from statistics import fmean, median

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.text import wording
from sweeper.report.text.comparisons import contrast_findings
from sweeper.report.text.models import model_findings
from sweeper.report.text.use import use_findings
from sweeper.stats import published
from sweeper.stats.correlation import ENOUGH_MODELS
from sweeper.stats.merged import overlaps

MOST_ANSWERS = 8


def questions(analysis: Analysis) -> dict[str, list[str]]:
    """The findings, under the questions that they answer."""
    asked = {
        "Does the model use the label when it replies?": use_findings(analysis),
        "How well can each task be read?": best_findings(analysis),
        "Which model is better?": model_findings(analysis),
        "What changes the score?": contrast_findings(analysis),
        "Do models that predict dialogs better score higher?": correlation_findings(analysis),
        "Do the figures match the papers'?": _against_papers(analysis),
    }
    return {question: own for question, answers in asked.items() if (own := list(answers))}


def best_findings(analysis: Analysis) -> Iterator[str]:
    """A paragraph for each model and task, or only for each task's leader if there are many."""
    is_many = sum(map(len, analysis.contenders.values())) > MOST_ANSWERS
    for probes in analysis.contenders.values():
        for probe in [max(probes, key=lambda own: own.leader.validation)] if is_many else probes:
            yield " ".join(_best_probe(probe, analysis))


def _best_probe(probe: BestProbe, analysis: Analysis) -> Iterator[str]:
    cell, task = probe.scored, probe.scored.task
    model, name = wording.short_name(cell.subject, analysis), wording.probe_name(probe.leader.at)
    chosen = name if cell is probe.leader else f"chosen in each fold; overall {name}"
    yield (
        f"On {task.name}, the best probe of {model} ({chosen}) has a test "
        f"{wording.METRICS[task.metric]} of {wording.estimate(probe.score)}, where guessing scores "
        f"{probe.guessing:.1f}."
    )
    for baseline, pair in probe.baselines.items():
        sides = "the probe", f"{baseline} ({pair.other.mean:.1f})"
        yield f"{wording.capitalized(wording.lead(sides, pair.gap))}."
    if overlaps(task):
        yield wording.unseen_score(cell)
    if task.positive and (area := analysis.estimate(cell, "auroc")):
        yield f"As a detector of `{task.positive}`, its AUROC is {wording.estimate(area)}."
    if recall := analysis.recall(cell):
        caught, alarms = wording.estimate(recall, "%"), cell.false_alarms
        yield f"Set for 1% false alarms, it catches {caught} with {alarms:.1f}% false alarms."


def correlation_findings(analysis: Analysis) -> Iterator[str]:
    """Nothing, unless several models have a perplexity."""
    scored = {model.subject: model for model, _ in analysis.fits if not model.outcome.snapshot}
    outside = [model.name for model in scored.values() if model.outcome.group is None]
    row = analysis.main_correlation
    if len(scored) < 3:
        yield from ["Two models are too few for a correlation."] if len(scored) == 2 else []
    elif len(scored) - len(outside) < 3:
        yield (
            "A correlation takes three models, and by default only those trained on dialogs. Set "
            f"`correlate: true` on {wording.listed(outside)}."
        )
    elif row and row.pearson_r is None:
        yield f"No correlation can be computed: {wording.notes(row)[0]}."
    elif row:
        bounds = wording.interval(row.pearson_low, row.pearson_high)
        interval = "" if row.pearson_low is None else f" (95% interval {bounds})"
        said = [
            f"Across {row.n} models, {wording.MEASURES[row.measure]} and "
            f"{wording.METRICS[row.metric]} ({wording.setting_name(row.setting, analysis)}, "
            f"{wording.task_name(row)}) correlate at r = {row.pearson_r:+.2f}{interval}."
        ]
        if row.independent < ENOUGH_MODELS:
            few = f"Only {row.independent} are independent"
            said += [f"{few}, and it takes {ENOUGH_MODELS} to show a relation."]
        else:
            said += [wording.relation(row)]
        yield " ".join(said)


def _against_papers(analysis: Analysis) -> Iterator[str]:
    gaps = [
        (fmean(cell.scores()) - theirs.value, cell)
        for cell in analysis.probes
        if (theirs := published.accuracy_of(cell))
    ]
    if gaps:
        widest, cell = max(gaps, key=lambda gap: abs(gap[0]))
        yield (
            f"The papers have a figure for {wording.counted(len(gaps), 'cell')}. Ours lie a median "
            f"of {median(abs(gap) for gap, _ in gaps):.1f} points from theirs, and furthest "
            f"({widest:+.1f}) for {wording.cell_name(cell)}."
        )
