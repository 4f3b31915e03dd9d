"""The report's opening sentences, each computed from the numbers."""

from collections.abc import Iterator
from statistics import fmean, median

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.report.text.comparisons import contrast_findings, model_findings
from sweeper.stats import published
from sweeper.stats.correlation import ENOUGH_MODELS, Correlation, settings
from sweeper.stats.merged import AVERAGE, overlaps
from sweeper.stats.significance import LEVEL


def questions(analysis: Analysis) -> dict[str, list[str]]:
    """The findings, under the questions that they answer."""
    if not any(cell.complete for cell in analysis.probes):
        return {"": ["No probe has finished, so there is nothing to conclude yet."]}
    asked = {
        "Which model is better?": model_findings(analysis),
        "How well can each task be probed?": _best(analysis),
        "What changes the score?": contrast_findings(analysis),
        "Do models that predict dialogs better score higher?": _correlation(analysis),
        "Do the figures match the papers'?": _against_papers(analysis),
    }
    return {question: own for question, answers in asked.items() if (own := list(answers))}


def _best(analysis: Analysis) -> Iterator[str]:
    for task, cell in analysis.best.items():
        majority = cell.task.majority
        baseline = "" if majority is None else f", against a majority baseline of {majority:.1f}"
        unseen = f" {wording.unseen_score(cell)}" if overlaps(cell.task) else ""
        yield (
            f"On {task}, the best probe of any model on validation data is "
            f"{wording.probe_name(cell.at)} of {wording.model_name(cell.subject)}. Its test "
            f"{wording.METRICS[cell.task.metric]} is "
            f"{cell.mean:.1f}{baseline}.{unseen}"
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
