"""The report's opening sentences, each computed from the numbers."""

from collections.abc import Iterator
from statistics import fmean, median

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.text import wording
from sweeper.report.text.comparisons import contrast_findings, model_findings
from sweeper.report.text.use import use_findings
from sweeper.stats import published
from sweeper.stats.correlation import ENOUGH_MODELS, Correlation, settings
from sweeper.stats.differences import Gap
from sweeper.stats.merged import AVERAGE, Cell, overlaps
from sweeper.stats.mistakes import lacks_negatives
from sweeper.stats.significance import LEVEL

MOST_ANSWERS = 8


def questions(analysis: Analysis) -> dict[str, list[str]]:
    """The findings, under the questions that they answer."""
    if not any(cell.complete for cell in analysis.probes):
        return {"": ["No probe has finished, so there is nothing to conclude yet."]}
    asked = {
        "How well can each task be probed?": best_findings(analysis),
        "Does the model use the label when it replies?": use_findings(analysis),
        "Which model is better?": model_findings(analysis),
        "What changes the score?": contrast_findings(analysis),
        "Do models that predict dialogs better score higher?": _correlation(analysis),
        "Do the figures match the papers'?": _against_papers(analysis),
    }
    return {question: own for question, answers in asked.items() if (own := list(answers))}


def best_findings(analysis: Analysis) -> Iterator[str]:
    """A paragraph for each model and task, or only for each task's leader if there are many."""
    probes = analysis.best_probes
    if len(probes) > MOST_ANSWERS:
        probes = [probe for probe in probes if probe.leader is analysis.best[probe.leader.at.task]]
    for probe in sorted(probes, key=lambda own: list(analysis.tasks).index(own.leader.at.task)):
        yield " ".join(_best_probe(probe, analysis))


def _best_probe(probe: BestProbe, analysis: Analysis) -> Iterator[str]:
    cell, task = probe.scored, probe.scored.task
    model, name = wording.short_name(cell.subject, analysis), wording.probe_name(probe.leader.at)
    score = wording.estimate(Gap(cell.mean or 0, probe.low, probe.high))
    if task.target == "number":
        score += ", out of 100"
    elif task.majority is not None:
        score += f", where the majority scores {task.majority:.1f}"
    where = f"On {task.name}"
    if task.transfer:
        where = "Trained on {} and tested on {}".format(*task.transfer)
    metric = wording.METRICS[task.metric]
    yield f"{where}, the best probe of {model} has a test {metric} of {score}."
    if pair := probe.over_words:
        lead = wording.lead(("the probe", "the word baseline"), pair.gap)
        yield f"The words alone score {pair.other.mean:.1f}, so {lead}."
    if pair := probe.over_asking:
        lead = wording.lead(("the probe", "asking"), pair.gap)
        yield f"Asking the model scores {pair.other.mean:.1f}, so {lead}."
    if cell is not probe.leader:
        yield f"Each fold chose among {probe.among:,} probes, and the best overall is {name}."
    elif probe.among > 1:
        yield f"Of {probe.among:,} probes, validation data chose {name}."
    else:
        yield f"That probe is {name}."
    if overlaps(task):
        yield wording.unseen_score(cell)
    yield from _as_a_detector(cell, analysis)


def _as_a_detector(cell: Cell, analysis: Analysis) -> Iterator[str]:
    if not (cell.task.positive and (area := analysis.estimate(cell, "auroc"))):
        return
    yield f"As a detector of `{cell.task.positive}`, its AUROC is {wording.estimate(area)}."
    if not lacks_negatives(cell) and (recall := analysis.estimate(cell, "recall_at_1")):
        yield (
            f"At a threshold that was set for 1% false alarms, it catches "
            f"{wording.estimate(recall, '%')}, with {cell.false_alarms:.1f}% false alarms."
        )


def _correlation(analysis: Analysis) -> Iterator[str]:
    if not (probes := settings(analysis.correlations)):
        yield wording.no_correlation(analysis)
        return
    *groups, pooled = [
        row
        for row in analysis.correlations
        if row.setting == probes[0] and row.task == AVERAGE and row.leading
    ]
    probe = wording.setting_name(pooled.setting, analysis)
    subject = f"{wording.MEASURES[pooled.measure]} and {wording.METRICS[pooled.metric]} "
    subject += f"({probe}, {wording.task_name(pooled)})"
    if pooled.pearson_r is None:
        yield f"No correlation between {subject} can be given: {wording.notes(pooled)[0]}."
        return
    bounds = wording.interval(pooled.pearson_low, pooled.pearson_high)
    interval = "" if pooled.pearson_low is None else f" (95% interval {bounds})"
    within = "".join(
        f", and at {row.pearson_r:+.2f} among the {row.n} {row.group} ones"
        for row in groups
        if row.pearson_r is not None and row.n < pooled.n
    )
    yield (
        f"Across {pooled.n} models, {subject} correlate at r = {pooled.pearson_r:+.2f}"
        f"{interval}{within}. {_verdict(pooled)}"
    )


def _verdict(row: Correlation) -> str:
    if row.established:
        better = "higher" if (row.pearson_r or 0) < 0 else "lower"
        return f"Models that predict dialogs better score {better}."
    if row.independent < min(row.n, ENOUGH_MODELS):
        return (
            "Related models, such as ordered and shuffled versions of one, count once, which "
            f"leaves {row.independent}: too few to establish a relation."
        )
    if row.n < ENOUGH_MODELS:
        return f"{row.n} points are too few to establish a relation."
    if "reversed" in row.notes:
        return "Within groups the sign is the opposite, so the pooled figure misleads."
    tests = {"Pearson's": row.pearson_p, "Spearman's": row.spearman_p}
    doubts = [f"{name} p is {p:.2f}" for name, p in tests.items() if p and p >= LEVEL]
    return f"This may be chance: {' and '.join(doubts) or 'r and rho differ in sign'}."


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
