"""Writing a sweep's runs through MLflow's client. It may be killed at any moment and start over."""

import math
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag, ViewType

from sweeper.report.ownership import our_files
from sweeper.tracking import database, experiments, views
from sweeper.tracking.destination import Destination
from sweeper.tracking.runs import BEST, Run
from trainables.jobs import digest
from trainables.permissions import allowed_in, restrict

KEY, CONTENT = "sweeper.key", "sweeper.content"  # tags: which run it is, and what it last held
PARENT, NOTE = "mlflow.parentRunId", "mlflow.note.content"
LONGEST = 5000  # letters of a tag or a parameter, which any server takes
LONGEST_DATASET, LONGEST_DIGEST = 500, 36
SCORES, REPORT = "Show the scores", "Open the report"  # links, wherever a description has them
EXPLAINED = (
    f"[{SCORES}](). [{REPORT}](). `Rank` 1 is a model's best probe on validation data, and `mean` "
    "is its test score."
)


@dataclass
class _Known:
    id: str
    started: int  # in milliseconds
    tags: dict[str, str]
    is_whole: bool = False
    is_deleted: bool = False
    metrics: set[str] = field(default_factory=set)


class Writer:
    """Writes one experiment, and remembers what is in it."""

    def __init__(self, connection: str, folder: Path, destination: Destination) -> None:
        self.folder = folder
        if destination.uri:
            self.client, self.notes = MlflowClient(destination.uri), list[str]()
        else:
            self.client, self.notes = database.connect(folder.parent, connection)
        found = experiments.find(self.client, folder, destination)
        self.experiment = found.experiment_id if found else ""
        self.tags = dict(found.tags) if found else {}
        if found and found.lifecycle_stage == "deleted":
            self.client.restore_experiment(self.experiment)
        self.known = self._existing() if found else {}
        self._inherited: dict[str, dict[str, str]] = {}
        if not found:
            self.experiment = experiments.create(self.client, folder, destination, folder.name)
        elif not (destination.is_server or experiments.is_at_home(found, folder)):
            self._start_anew(found.name, destination)
        self._tag_experiment(experiments.tags_of(folder, destination))

    def _start_anew(self, name: str, destination: Destination) -> None:
        """Replace an experiment whose folder has moved, since its artifacts' path cannot change."""
        earlier = experiments.free_name(self.client, f"{name} before the move")
        self.client.rename_experiment(self.experiment, earlier)
        self.notes.append(
            f"The output folder has moved, so MLflow's experiment `{name}` is written anew, with "
            f"your notes. You may delete `{earlier}`."
        )
        self.experiment = experiments.create(self.client, self.folder, destination, name)
        self._inherited = {key: known.tags for key, known in self.known.items()}
        tags, self.tags, self.known = self.tags, {}, {}
        self._tag_experiment(tags)

    def _existing(self) -> dict[str, _Known]:
        found = {}
        search = partial(self.client.search_runs, [self.experiment], "", ViewType.ALL)
        for run in experiments.everything(search):
            info, tags = run.info, run.data.tags
            is_whole, is_deleted = info.status != "RUNNING", info.lifecycle_stage == "deleted"
            # A run that was replaced is deleted, and has the key of its successor.
            if KEY in tags and not (is_deleted and tags[KEY] in found):
                metrics = {name for name in run.data.metrics if "/" not in name}
                known = _Known(info.run_id, info.start_time, tags, is_whole, is_deleted, metrics)
                found[tags[KEY]] = known
        return found

    def sync(self, runs: Sequence[Run]) -> None:
        """Write the runs that are new or changed."""
        self._tag_experiment(views.tags_of(runs))
        for run in runs:
            if run.role == BEST:
                self._retire_if_outdated(run)
            self._update(run)
        if summary := self.known.get("summary"):
            page = f"#/experiments/{self.experiment}/runs/{summary.id}/artifacts/report.html"
            links = {REPORT: page, SCORES: views.route(self.experiment, self.tags)}
            self._tag_experiment({NOTE: _linked(self.tags.get(NOTE, EXPLAINED), links)})
            note = _linked(summary.tags.get(NOTE, f"[{REPORT}]()."), links)
            self.client.set_tag(summary.id, NOTE, note)

    def _retire_if_outdated(self, best: Run) -> None:
        """Delete a best probe's run if it has changed or sunk, and keep its tags for the next.

        MLflow lists the newest run first, and cannot change a run's start, params or curves.
        """
        if not (known := self.known.get(best.key)):
            return
        others = (each for each in self.known.values() if each.tags.get("role") != BEST)
        has_sunk = any(each.started > known.started for each in others)
        if has_sunk or known.tags.get(CONTENT) != digest(vars(best)):
            if not known.is_deleted:
                self.client.delete_run(known.id)
            self._inherited[best.key] = self.known.pop(best.key).tags

    def _update(self, run: Run) -> None:
        tags = {KEY: run.key, CONTENT: digest(vars(run)), "role": run.role, **_texts(run.tags)}
        tags |= {"mlflow.runName": run.name}
        tags |= {PARENT: self.known[run.parent].id} if run.parent else {}
        now, duration = int(1000 * time.time()), int(1000 * run.seconds)
        if not (known := self.known.get(run.key)):
            # A run gets its key in the call that creates it, so a kill cannot leave it without one.
            first = self._inherited.get(run.key, {}) | tags
            created = self.client.create_run(self.experiment, now - duration, first)
            known = self.known[run.key] = _Known(created.info.run_id, now - duration, first)
        if known.is_deleted:
            self.client.restore_run(known.id)
            known.is_deleted = False
        for name in {"superseded", "failure"} & (known.tags.keys() - tags.keys()):
            self.client.delete_tag(known.id, name)
            del known.tags[name]
        if known.is_whole:
            if all(known.tags.get(name) == tags.get(name) for name in (CONTENT, PARENT)):
                return
            self.client.update_run(known.id, "RUNNING")  # until it is fully written
        # A metric cannot be deleted, so one that the run no longer has becomes NaN.
        values = {name: value for name, value in run.metrics.items() if value is not None}
        values |= dict.fromkeys(known.metrics - values.keys(), math.nan)
        metrics = [Metric(name, value, now, 0) for name, value in values.items()]
        for epoch, point in () if known.is_whole else run.curve:
            # A curve's times are fixed, so that writing it again adds no second copy.
            metrics += [Metric(f"curve/{name}", v, epoch, epoch) for name, v in point.items()]
        params = [Param(*pair) for pair in _texts(run.params).items()]
        changed = [RunTag(*pair) for pair in tags.items() - known.tags.items()]
        self.client.log_batch(known.id, metrics, params, changed, synchronous=True)
        if run.dataset:
            name, content = run.dataset
            dataset = Dataset(name[:LONGEST_DATASET], content[:LONGEST_DIGEST], "code", "{}")
            self.client.log_inputs(known.id, [DatasetInput(dataset)])
        self.client.set_terminated(known.id, run.status, known.started + duration)
        known.tags, known.metrics, known.is_whole = known.tags | tags, set(values), True

    def supersede_all_but(self, runs: Sequence[Run]) -> None:
        for key in self.known.keys() - {run.key for run in runs}:
            known = self.known[key]
            if not (known.is_deleted or "superseded" in known.tags):
                if not known.is_whole:
                    self.client.set_terminated(known.id, "KILLED")
                self.client.set_tag(known.id, "superseded", "true")
                known.tags["superseded"] = "true"

    def attach(self, files: Sequence[Path]) -> None:
        """MLflow shows the report without the files that it links to, so they go in an archive."""
        for file in files:
            self.client.log_artifact(self.known["summary"].id, str(file))
        if self.folder / "report.html" in files:
            linked = [self.folder / name for name in sorted(our_files(self.folder))]
            with TemporaryDirectory() as scratch:
                with ZipFile(archive := Path(scratch, "report.zip"), "w", ZIP_DEFLATED) as zipped:
                    for file in [*files, *linked]:
                        zipped.write(file, file.relative_to(self.folder.parent))
                shutil.copymode(self.folder / "report.html", archive)  # which MLflow's copy keeps
                self.attach([archive])

    def _tag_experiment(self, tags: Mapping[str, str]) -> None:
        for name, value in tags.items() - self.tags.items():
            self.client.set_experiment_tag(self.experiment, name, value)
            self.tags[name] = value


_connected = lru_cache(maxsize=1)(Writer)


def write(
    connection: str,
    folder: Path,
    destination: Destination,
    runs: Sequence[Run],
    files: Sequence[Path],
) -> list[str]:
    """Write runs, and return notes for the user. With `files`, they are all that there are."""
    writer = _connected(connection, folder, destination)
    if not destination.uri:  # the reason of a failure can quote a private task
        restrict(database.file_in(folder.parent), allowed_in(folder))
    writer.sync(runs)
    if files:
        writer.supersede_all_but(runs)
        writer.attach(files)
    return writer.notes


def _linked(text: str, links: Mapping[str, str]) -> str:
    """The Markdown text, with its links of these labels pointing to these addresses."""
    for label, address in links.items():
        text = re.sub(rf"(?<=\[{label}\]\()[^)]*", address, text)
    return text


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value)[:LONGEST] for name, value in values.items()}
