"""Keeping MLflow in step with the store. Only the driver writes, and it can always start over."""

import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from sweeper.output import experiments, mlflow_rows, mlflow_views
from sweeper.output.destination import Destination, default_uri
from sweeper.output.experiments import NOTE, follow_move
from sweeper.output.mlflow_rows import Figure, NewRun
from sweeper.output.mlflow_runs import Run
from trainables.jobs import digest

KEY, CONTENT = "sweeper.key", "sweeper.content"  # tags: which run it is, and what it last held

PARENT = "mlflow.parentRunId"


@dataclass
class _Known:
    id: str
    content: str | None
    started: int  # in milliseconds
    tags: dict[str, str] = field(default_factory=dict)
    is_deleted: bool = False
    metrics: set[str] = field(default_factory=set)


class Writer:
    """Writes the runs of one MLflow experiment."""

    def __init__(self, name: str, out: Path, uri: str | None) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the next sync catches up
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
        from mlflow import MlflowClient

        self.client = MlflowClient(uri or default_uri(out))
        self.file = None if uri else out / "mlflow.db"
        if uri is None:
            follow_move(out)
        is_served = not Destination(uri).is_server
        artifacts = (out / "artifacts" / name).as_uri() if is_served else None
        experiment = experiments.opened(self.client, name, artifacts)
        self.experiment, self._tags = experiment.experiment_id, dict(experiment.tags)
        self._report_note = experiments.report_note(name, is_served=is_served)
        # An earlier release replaced a deleted run, so a key may have a deleted one too.
        self.known = dict(sorted(self._existing(), key=lambda pair: not pair[1].is_deleted))

    def sync(self, runs: Iterable[Run], *, final: bool) -> None:
        """Write the runs that are new or changed. A `final` list also supersedes all others."""
        runs = list(runs)
        if self.file:
            self._insert(self.file, runs)
        for run in runs:
            self._update(self.known.get(run.key) or self._create(run), run)
        for key in self.known.keys() - {run.key for run in runs} if final else ():
            known = self.known[key]
            if not (known.is_deleted or "superseded" in known.tags):
                if known.content is None:  # left half written by a driver that was killed
                    self.client.set_terminated(known.id, "KILLED")
                self._tag(known, "superseded", "true")
        for key, view in mlflow_views.tags_of(runs).items():
            if self._tags.get(key) != view:
                self.client.set_experiment_tag(self.experiment, key, view)
                self._tags[key] = view

    def _update(self, known: _Known, run: Run) -> None:
        if known.is_deleted:
            self.client.restore_run(known.id)
            known.is_deleted = False
        if known.content != (content := digest(asdict(run))):
            self._write(known, run, content)
        if run.parent:
            self._tag(known, PARENT, self.known[run.parent].id)
        if run.role == "summary" and NOTE not in known.tags:
            self._tag(known, NOTE, self._report_note)
        for name in {"superseded", "failure"} & (known.tags.keys() - run.tags.keys()):
            self.client.delete_tag(known.id, name)
            del known.tags[name]

    def _tag(self, known: _Known, name: str, value: str) -> None:
        if known.tags.get(name) != value:
            self.client.set_tag(known.id, name, value)
            known.tags[name] = value

    def attach(self, key: str, files: Iterable[Path]) -> None:
        for file in files:
            self.client.log_artifact(self.known[key].id, str(file))

    def _existing(self) -> Iterator[tuple[str, _Known]]:
        from mlflow.entities import ViewType

        token = None
        while True:
            page = self.client.search_runs([self.experiment], "", ViewType.ALL, page_token=token)
            for run in page:
                tags = run.data.tags
                if KEY in tags:
                    content = None if run.info.status == "RUNNING" else tags.get(CONTENT)
                    metrics = {name for name in run.data.metrics if "/" not in name}
                    info, is_deleted = run.info, run.info.lifecycle_stage == "deleted"
                    known = _Known(info.run_id, content, info.start_time, tags, is_deleted, metrics)
                    yield tags[KEY], known
            if not (token := page.token):
                return

    def _insert(self, file: Path, runs: Iterable[Run]) -> None:
        new, now = [], _now()
        for run in runs:
            if run.key not in self.known:
                content = digest(asdict(run))
                params, times = _texts(run.params), (now - int(1000 * run.seconds), now)
                tags = _texts({**self._identity(run), **run.tags, CONTENT: content})
                known = self.known[run.key] = _Known(uuid.uuid4().hex, content, times[0], tags)
                figures = _figures(known, run)
                new.append(NewRun(known.id, run.name, run.status, *times, params, tags, figures))
        if new:
            artifacts = self.client.get_experiment(self.experiment).artifact_location
            mlflow_rows.insert(file, self.experiment, artifacts, new)

    def _identity(self, run: Run) -> dict[str, str]:
        parent = {PARENT: self.known[run.parent].id} if run.parent else {}
        return {KEY: run.key, "role": run.role, **parent}

    def _create(self, run: Run) -> _Known:
        """Create a run and its key in one call, so that a kill cannot leave it without one."""
        started = _now() - int(1000 * run.seconds)
        created = self.client.create_run(self.experiment, started, self._identity(run), run.name)
        self.known[run.key] = _Known(created.info.run_id, None, started, self._identity(run))
        return self.known[run.key]

    def _write(self, known: _Known, run: Run, content: str) -> None:
        from mlflow.entities import Metric, Param, RunTag

        if known.content is not None:  # RUNNING until it is fully written, like a new run
            self.client.update_run(known.id, "RUNNING", run.name)
            run = replace(run, curve=())  # the curve never changes, and is slow to write again
        self.client.log_batch(
            known.id,
            [Metric(*figure) for figure in _figures(known, run)],
            [Param(*pair) for pair in _texts(run.params).items()],
            [RunTag(*pair) for pair in _texts({**run.tags, CONTENT: content}).items()],
        )
        # Its duration is that of its jobs, and not the time that it took to write.
        self.client.set_terminated(known.id, run.status, known.started + int(1000 * run.seconds))
        known.tags |= _texts(run.tags)
        known.content = content


def _now() -> int:
    return int(time.time() * 1000)


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}


def _figures(known: _Known, run: Run) -> list[Figure]:
    """The metrics to write for a run. Their names are also recorded in `known`."""
    # A metric cannot be deleted, so one that the run no longer has becomes NaN.
    values = dict.fromkeys(known.metrics, math.nan)
    values |= {name: value for name, value in run.metrics.items() if value is not None}
    known.metrics, now = set(values), _now()
    # A curve's times are fixed, so that writing it again adds no second copy.
    return [Figure(name, value, now, 0) for name, value in values.items()] + [
        Figure(f"curve/{name}", value, epoch, epoch)
        for epoch, point in run.curve
        for name, value in point.items()
    ]
