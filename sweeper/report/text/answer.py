"""The one sentence that answers a study's question, in words that need no glossary."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.text import models, use, wording
from sweeper.stats.correlation import ENOUGH_MODELS, Correlation
from sweeper.stats.merged import grouped

MOST_TASKS = 2  # that get a sentence of their own

Kind = Literal["nothing", "scores", "monitor", "correlation", "use"]  # of the picture

_PROBE = "A probe is a small classifier that is trained on a model's inner activations."
CAPTIONS: dict[Kind, str] = {
    "scores": f"{_PROBE} A score of 100 is perfect, and the thin lines are 95% intervals.",
    "monitor": f"{_PROBE} A false alarm is any other example that it flags. A curve shows what "
    "allowing more of them would catch.",
    "correlation": f"Each point is a model. {_PROBE} A score of 100 is perfect.",
    "use": "We erased the label from the model's inner activations, and measured how much less it "
    "then prefers the replies that fit the label. The thin lines are 95% intervals.",
}


class Answer(NamedTuple):
    kind: Kind
    sentence: str
    reasons: Sequence[str] = ()
    probe: BestProbe | None = None  # of a monitor


def answer(analysis: Analysis) -> Answer:
    """The answer to the most specific question that the sweep has results for."""
    if analysis.uses:
        return Answer("use", use.use_headline(analysis), [use.NEVER_UNUSED])
    if not analysis.contenders:
        return Answer(
            "nothing", "No model's probe has finished, so there is nothing to conclude yet."
        )
    if probe := _monitor(analysis):
        return _of_monitor(probe, analysis)
    row, found = analysis.main_correlation, list(models.standings(analysis))
    if row and row.pearson_r is not None and row.independent >= ENOUGH_MODELS:
        return _of_correlation(row, [models.model_headline(found, analysis)] if found else [])
    if not found:
        return _of_question(analysis)
    reasons = [models.on_task(own, analysis, 1) for own in found if len(found) <= MOST_TASKS]
    reasons += [*models.doubts([pair for own in found for pair in own.wins], analysis)][:1]
    return Answer("scores", models.model_headline(found, analysis), reasons)


def _chosen(probes: Sequence[BestProbe]) -> BestProbe:
    return max(probes, key=lambda probe: probe.leader.validation)


def _monitor(analysis: Analysis) -> BestProbe | None:
    """The probe of the first task that tests on other data, or else of one judged as an alarm."""
    tasks = [analysis.tasks[name] for name in analysis.contenders]
    watched = [task for task in tasks if task.transfer]
    watched += [task for task in tasks if task.metric == "recall_at_1"]
    return _chosen(analysis.contenders[watched[0].name]) if watched else None


def _of_monitor(probe: BestProbe, analysis: Analysis) -> Answer:
    cell, task = probe.scored, probe.scored.task
    model = wording.short_name(cell.subject, analysis)
    trained, tested = task.transfer or (task.name, task.name)
    who = f"Trained on {trained}, a probe of {model}" if task.transfer else f"A probe of {model}"
    if not probe.score.judged:
        return Answer(
            "scores", f"{who} scores {cell.mean:.1f} on {tested}, which {wording.UNJUDGED}."
        )
    if not probe.is_readable:
        sentence = f"{who} does not clearly beat guessing on {tested}."
    elif recall := analysis.recall(cell):
        caught = f"{recall.size:.0f}% of the examples labelled “{task.positive}” in {tested}"
        sentence = f"{who} catches {caught}, with {cell.false_alarms:.1f}% false alarms."
        reasons = [f"The true share may be {recall.low:.0f} to {recall.high:.0f}%."]
        if probe.over_words:
            reasons.append(f"It reads the labels{_against_words([probe], analysis)}.")
        return Answer("monitor", sentence, reasons, probe)
    else:
        sentence = f"{who} reads the labels of {tested}{_against_words([probe], analysis)}."
    return Answer("scores", sentence, [_scores(probe)])


def _of_correlation(row: Correlation, reasons: Sequence[str]) -> Answer:
    bounds = wording.interval(row.pearson_low, row.pearson_high)
    figure = (
        f"Across {row.n} models, the error in predicting dialogs and a probe's score correlate at "
        f"{row.pearson_r:+.2f} (95% interval {bounds})."
    )
    return Answer("correlation", wording.relation(row), [figure, *reasons])


def _of_question(analysis: Analysis) -> Answer:
    by_model = grouped(map(_chosen, analysis.contenders.values()), lambda own: own.scored.subject)
    subject, probes = next(iter(by_model.items()))
    model = wording.short_name(subject, analysis)
    if readable := [probe for probe in probes if probe.is_readable]:
        sentence = f"The labels of {_tasks(readable, analysis)} can be read from {model}"
        sentence += f"{_against_words(readable, analysis)}."
    elif any(probe.score.judged for probe in probes):
        tasks = _tasks(probes, analysis, "or")
        sentence = f"There is no evidence that the labels of {tasks} can be read from {model}."
    else:
        sentence = f"Whether the labels can be read from {model} {wording.UNJUDGED}."
    return Answer("scores", sentence, [_scores(own) for own in probes if len(probes) <= MOST_TASKS])


def _tasks(probes: Sequence[BestProbe], analysis: Analysis, joined: str = "and") -> str:
    return wording.tasks([probe.scored.at.task for probe in probes], analysis, joined)


def _against_words(probes: Sequence[BestProbe], analysis: Analysis) -> str:
    gaps = [probe.over_words.gap for probe in probes if probe.over_words]
    ahead = [probe for probe in probes if probe.over_words and probe.over_words.gap.low > 0]
    if ahead:
        where = "" if len(ahead) == len(probes) else f" on {_tasks(ahead, analysis)}"
        return f", and{where} better than by counting words"
    if gaps and all(gap.high < 0 for gap in gaps):
        return ", but counting words does better"
    return ", but not clearly better than by counting words" if gaps else ""


def _scores(probe: BestProbe) -> str:
    words = f", counting words {probe.over_words.other.mean:.1f}" if probe.over_words else ""
    return (
        f"On {wording.tested_on(probe.scored.task)}, the best probe scores {probe.score.size:.1f}"
        f"{words} and guessing {probe.guessing:.1f}."
    )
