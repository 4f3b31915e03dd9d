"""One Optuna study of learning rate and dropout.

Points are asked for in fixed waves and pruned a whole rung at a time (see `pruning`), so the winner
does not depend on the order in which jobs end. The study lives in memory and is rebuilt from the
store.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from sweeper.plan.job_results import DeadEnd, JobResults, Steps
from sweeper.plan.pruning import FINALISTS, WAVE, grid, points_of, rungs, waves
from sweeper.space.coordinates import Point, Tried
from sweeper.space.schema import Range, Search
from trainables.jobs import Finetune, Job, Probe
from trainables.probes.ladders import LADDERS, beyond

REDRAWS = 20  # of a point that has been tried, before an untried one is taken instead

optuna.logging.set_verbosity(optuna.logging.WARNING)


def study_of(tried: Sequence[Tried], bounds: Mapping[str, tuple[float, float]]) -> optuna.Study:
    """A search for Optuna's own plots and importances."""
    distributions = {name: _span(name, *ends) for name, ends in bounds.items()}
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.create_trial(
            state=TrialState[each.state],
            value=each.value,
            params=each.point._asdict(),
            distributions=distributions,
            intermediate_values=each.by_epoch,
        )
        for each in tried
    )
    return study


def study_of_path(path: Sequence[tuple[float, float]]) -> optuna.Study:
    """A regression's search: each penalty, with its held-out loss."""
    penalties = [penalty for penalty, _ in path]
    span = {"penalty": FloatDistribution(min(penalties), max(penalties), log=True)}
    study = optuna.create_study(direction="minimize")
    study.add_trials(
        optuna.create_trial(value=loss, params={"penalty": penalty}, distributions=dict(span))
        for penalty, loss in path
    )
    return study


def _span(name: str, low: float, high: float) -> BaseDistribution:
    return FloatDistribution(low, high, log=name == "learning_rate")


class SearchPlan:
    """`template` is the job to train at each point. Its seed is the first of the search's.

    With a `sample`, the points are trained on that many examples, and only the finalists on all.
    """

    def __init__(
        self,
        search: Search,
        template: Finetune | Probe,
        results: JobResults,
        sample: int | None = None,
    ) -> None:
        self.sample = sample
        self.finalists: list[Point] = []
        self.search = search
        self.template = template
        self.growing = search.growing if isinstance(template, Probe) else ()
        self.results = results
        self.jobs: dict[Point, list[Finetune | Probe]] = {}  # of each point's last rung, by seed
        self.winner: Point | None = None
        sampler = (
            optuna.samplers.TPESampler(seed=0, n_startup_trials=WAVE, constant_liar=True)
            if search.sampler == "tpe"
            else optuna.samplers.RandomSampler(seed=0)  # never asked: the grid is enqueued
        )
        self.optuna = optuna.create_study(direction="maximize", sampler=sampler)

    def steps(self) -> Generator[Sequence[Job], None, Point]:
        for wave, size in enumerate(waves(self.search)):
            if self.search.sampler == "grid":
                points = points_of(self.search, wave, next(iter(self._ranked()), None))
                for point in points:
                    self._enqueue(point)
                if not points:
                    break
            yield from self._train(dict(self._ask() for _ in range(size)))
        while (ranked := self._ranked()) and (more := beyond(ranked[0], self.jobs, self.growing)):
            for pair in more:
                self._enqueue(Point(*pair))
            yield from self._train(dict(self._ask() for _ in more), pruned=False)
        left = self._ranked()
        sound = [] if self.sample else left
        while left and not sound:
            points, left = left[:FINALISTS], left[FINALISTS:]
            self.finalists += points
            for point in points:
                self.jobs[point] = [job.but(sample=None) for job in self.jobs[point]]
            yield [job for point in points for job in self.jobs[point]]
            sound = [point for point in points if not self._diverged(point)]
        if not sound:
            raise DeadEnd("every point of the search diverged; try lower learning rates")
        self.winner = min(sound, key=self._rank)
        return self.winner

    def winning(self) -> Any:
        """The template at the winning point, to be trained afresh."""
        assert self.winner is not None
        return self.template.but(**self.winner._asdict())

    def tried(self) -> list[Tried]:
        """Each point that is over, once. Among equal values, the winner comes first."""
        first: dict[Point, FrozenTrial] = {}
        for trial in self.optuna.get_trials(deepcopy=False):
            if trial.params:
                first.setdefault(self._point(trial.params), trial)
        ends = {point: self._end(point, trial) for point, trial in first.items()}
        points = [point for point, (state, _) in ends.items() if state.is_finished()]
        if self.winner:
            tied = next(n for n, point in enumerate(points) if ends[point] == ends[self.winner])
            points.insert(tied, points.pop(points.index(self.winner)))
        return [
            Tried(point, ends[point][0].name, ends[point][1], first[point].intermediate_values)
            for point in points
        ]

    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value of each axis."""
        axes = {name: self._choices(name) for name in Point._fields}
        axes |= {name: sorted(getattr(p, name) for p in self.jobs) for name in self.growing}
        return {
            name: (of.low, of.high) if isinstance(of, Range) else (of[0], of[-1])
            for name, of in axes.items()
        }

    def _end(self, point: Point, trial: FrozenTrial) -> tuple[TrialState, float | None]:
        """A point's final state and value.

        The study holds its value on the sample, since Optuna cannot be told a second value.
        """
        if not self.finalists or trial.state != TrialState.COMPLETE:
            return trial.state, trial.value
        if point not in self.finalists:
            return TrialState.PRUNED, trial.value
        if self.results.lacking([*self.jobs[point]]):
            return TrialState.RUNNING, None
        if self._diverged(point):
            return TrialState.FAIL, None
        return TrialState.COMPLETE, self._value(point)

    def _ranked(self) -> list[Point]:
        """The points that have been trained to their end, the best first."""
        complete = self.optuna.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return sorted((self._point(trial.params) for trial in complete), key=self._rank)

    def _train(self, trials: dict[Point, optuna.Trial], *, pruned: bool = True) -> Steps:
        alive, ladder = list(trials), rungs(self.search, len(trials), self.template.max_epochs)
        for pause, room in ladder if pruned else [(None, len(trials))]:
            if len(alive) > room:
                alive.sort(key=self._rank)
                for point in alive[room:]:
                    self.optuna.tell(trials[point], state=TrialState.PRUNED)
                    self._discard(point)
                del alive[room:]
            for point in alive:
                self.jobs[point] = list(self._jobs_until(pause, point))
            yield [job for point in alive for job in self.jobs[point]]
            for point in list(alive):
                if self._diverged(point):
                    self.optuna.tell(trials[point], state=TrialState.FAIL)
                    self._discard(point)
                    alive.remove(point)
                elif pause:
                    trials[point].report(self._value(point), pause)
        for point in alive:
            self.optuna.tell(trials[point], self._value(point))

    def _jobs_until(self, pause: int | None, point: Point) -> Iterator[Finetune | Probe]:
        if not self.jobs[point]:
            sample = {"sample": self.sample} if self.sample else {}
            for seed in range(self.template.seed, self.template.seed + self.search.seeds):
                yield self.template.but(**point._asdict(), **sample, seed=seed, pause=pause)
        for job in self.jobs[point]:
            yield (
                job
                if self.results[job]["finished"]
                else job.but(pause=pause, resume=job.checkpoint)
            )

    def _discard(self, point: Point) -> None:
        for job in self.jobs[point]:
            if job.pause and job.key in self.results.fresh:  # so that a mere replay changes nothing
                self.results.store.remove(job.checkpoint)

    def _diverged(self, point: Point) -> bool:
        return any(self.results[job]["diverged"] for job in self.jobs[point])

    def _mean(self, point: Point, figure: str) -> float:
        # Rounded, so that equal accuracies tie whichever way they were summed.
        return round(fmean(self.results[job].get(figure, 0) for job in self.jobs[point]), 9)

    def _value(self, point: Point) -> float:
        if isinstance(self.template, Probe):
            return self._mean(point, f"val_{self.template.metric}")
        return -self._mean(point, "val_loss")

    def _rank(self, point: Point) -> tuple[float, float, Point]:
        return -self._value(point), self._mean(point, "val_loss"), point

    def _ask(self) -> tuple[Point, optuna.Trial]:
        """A point that has not been tried."""
        distributions = {name: self._distribution(name) for name in Point._fields}
        redraws = 0
        while (point := self._point((trial := self.optuna.ask(distributions)).params)) in self.jobs:
            self.optuna.tell(trial, state=TrialState.FAIL)
            redraws += 1
            if redraws == REDRAWS and grid(self.search):
                self._enqueue(next(each for each in grid(self.search) if each not in self.jobs))
        self.jobs[point] = []
        return point, trial

    # Optuna sees a listed value as its rank in the list, so that TPE knows its neighbours.

    def _choices(self, name: str) -> Sequence[float] | Range:
        values = LADDERS[name] if name in self.growing else getattr(self.search, name)
        return values if isinstance(values, Range) else sorted(values)

    def _distribution(self, name: str) -> BaseDistribution:
        choices = self._choices(name)
        if isinstance(choices, Range):
            return _span(name, choices.low, choices.high)
        return IntDistribution(0, len(choices) - 1)

    def _point(self, params: dict[str, float]) -> Point:
        pairs = ((self._choices(name), params[name]) for name in Point._fields)
        return Point(*(v if isinstance(of, Range) else of[int(v)] for of, v in pairs))

    def _enqueue(self, point: Point) -> None:
        choices: dict[str, Any] = {name: self._choices(name) for name in Point._fields}
        ranks = {name: choices[name].index(value) for name, value in point._asdict().items()}
        self.optuna.enqueue_trial(ranks)
