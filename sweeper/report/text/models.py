"""Which model is the best. Models are compared task by task, and no average ranks them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.stats.differences import Difference
from sweeper.stats.merged import Subject, grouped

MOST_PAIRS = 3  # that are named where no model is the best


class Standing(NamedTuple):
    """How the models' best probes compare on one task."""

    task: str
    models: Sequence[Subject]
    pairs: Sequence[Difference]  # each with its leader first, and the largest gap first
    readable: set[Subject]  # the models that beat guessing

    @property
    def judged(self) -> bool:
        return any(pair.gap.judged for pair in self.pairs)

    @property
    def wins(self) -> list[Difference]:
        """A lead means nothing if the leader itself is no better than guessing."""
        return [pair for pair in self.pairs if pair.gap.clear and pair.one.subject in self.readable]

    @property
    def winner(self) -> Subject | None:
        wins = grouped(self.wins, lambda pair: pair.one.subject)
        return next((own for own in wins if len(wins[own]) == len(self.models) - 1), None)


def standings(analysis: Analysis) -> Iterator[Standing]:
    best = grouped((p for p in analysis.differences if p.is_best), lambda p: p.one.at.task)
    for task, probes in analysis.contenders.items():
        models = [probe.scored.subject for probe in probes]
        if pairs := [
            pair.leader_first for pair in best.get(task, ()) if pair.one.subject in models
        ]:
            readable = {probe.scored.subject for probe in probes if probe.is_readable}
            yield Standing(task, models, sorted(pairs, key=lambda p: -p.gap.size), readable)


def model_headline(found: Sequence[Standing], analysis: Analysis) -> str:
    best = "best" if any(own.models[2:] for own in found) else "better"
    leads = [
        (
            wording.short_name(own[0].winner, analysis),
            wording.tasks([s.task for s in own], analysis),
        )
        for own in grouped(found, lambda own: own.winner).values()
        if own[0].winner
    ]
    if len(leads) > 2:
        return "Which model is the best depends on the task."
    if leads:
        (model, tasks), *other = leads
        rest = "".join(f", and {model} on {tasks}" for model, tasks in other)
        return f"{model} is the {best} model on {tasks}{rest}."
    if not any(own.judged for own in found):
        return f"Which model is the {best} {wording.UNJUDGED}."
    if not (readable := [own.task for own in found if own.readable]):
        tasks = wording.tasks([own.task for own in found], analysis, "or")
        return f"No model clearly beats guessing on {tasks}, so none can be called the {best}."
    tasks = wording.tasks(readable, analysis, "or")
    names = dict.fromkeys(wording.short_name(m, analysis) for own in found for m in own.models)
    if len(names) > 2:
        return f"No model is clearly the best on {tasks}."
    return f"Neither {' nor '.join(names)} is clearly better on {tasks}."


def on_task(own: Standing, analysis: Analysis, most: int = MOST_PAIRS) -> str:
    def lead(pair: Difference) -> str:
        sides = pair.one, pair.other
        said = wording.lead([wording.short_name(c.subject, analysis) for c in sides], pair.gap)
        best = {probe.scored.mean for probe in analysis.contenders[own.task]}
        is_best = all(cell.mean in best for cell in sides)
        return said if is_best else f"{said}, under the methods that both have"

    if own.judged and not own.readable:
        return f"On {own.task}, no model clearly beats guessing, so they are not compared."
    if not own.models[2:]:
        return f"On {own.task}, {lead(own.pairs[0])}."
    if own.winner:
        closest = [pair for pair in own.wins if pair.one.subject == own.winner][-1]
        return f"On {own.task}, {lead(closest)}, and every other model by more."
    if not own.judged:
        return f"On {own.task}, the gaps between the models {wording.UNJUDGED}."
    leads = "; ".join(map(lead, own.wins[:most]))
    return f"On {own.task}, no model is clearly the best{f', but {leads}' if leads else ''}."


def model_findings(analysis: Analysis) -> list[str]:
    found = list(standings(analysis))
    wins = [pair for own in found for pair in own.wins]
    return [*(on_task(own, analysis) for own in found), *doubts(wins, analysis)]


def doubts(pairs: Sequence[Difference], analysis: Analysis) -> Iterator[str]:
    """What else than the models themselves may have caused these gaps."""
    sides = [(pair.one, pair.other) for pair in pairs if pair.one.subject != pair.other.subject]
    if any(fairness.unlike_readers(fairness.models_of(both)) for both in sides):
        yield "The models read the text differently, which may be the cause."
    if any(analysis.is_trained_once(cell.subject) for both in sides for cell in both):
        yield "A model was trained only once, so another training could differ."
