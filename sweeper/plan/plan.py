"""From a space to its jobs: which can run now, given the results so far."""

from collections.abc import Iterator
from dataclasses import replace

from sweeper.inputs.pinned import SweepInputs
from sweeper.plan.cell_plan import CellPlan, TransferPlan
from sweeper.plan.job_results import JobResults
from sweeper.plan.model_plan import ModelPlan, SnapshotPlan
from sweeper.plan.use_plan import UsePlan
from sweeper.space import cells
from sweeper.space.coordinates import Coordinates
from trainables.jobs import Job
from trainables.models.readout import Readout

Owner = ModelPlan | CellPlan | UsePlan


class Plan:
    cell_plan = CellPlan

    def __init__(self, inputs: SweepInputs, results: JobResults) -> None:
        self.inputs, self.results = inputs, results
        self.selection = self._distinct(cells.select(inputs.space, inputs.configs))
        subjects: dict[tuple[str, str], ModelPlan] = {}
        variants = {v.name: v for model in inputs.space.models for v in cells.variants(model)}
        for name, training in dict.fromkeys(at[:2] for at in self.selection.cells):
            spec, epochs = variants[name].model, variants[name].epochs
            if spec.is_baseline:
                continue
            if (spec.name, training) not in subjects:
                subjects[spec.name, training] = ModelPlan(spec, training, inputs, results)
            if epochs is not None:
                subjects[name, training] = SnapshotPlan(subjects[spec.name, training], epochs, name)
        self.subjects = list(subjects.values())
        plans: dict[Coordinates, CellPlan] = {}
        for at in self.selection.cells:
            if pair := inputs.space.transfers.get(at.task):
                plans[at] = TransferPlan(at, plans[at._replace(task=pair.trained.name)])
            else:
                spec, subject = variants[at.model].model, subjects.get(at[:2])
                plans[at] = self.cell_plan(at, spec, subject, inputs, results)
        self.cells = list(plans.values())
        probed = dict.fromkeys((cell.subject, cell.at.task) for cell in self.cells)
        replied = {task for task, found in inputs.replied.items() if not found.lacking}
        self.uses = [
            UsePlan(subject, task)
            for subject, task in probed
            if subject and task in replied and inputs.generates(subject.spec)
        ]
        self.owners: list[Owner] = [*self.subjects, *self.cells, *self.uses]

    def _distinct(self, selection: cells.Selection) -> cells.Selection:
        """Without the cells that are another under a second name, and would be compared with it."""
        inputs, chosen = self.inputs, set(selection.cells)
        depths = {
            variant.name: cells.layers_of(inputs.config(model) or {})
            for model in inputs.space.models
            for variant in cells.variants(model)
        }
        trained_on = inputs.space.trained_on
        tasks = {name: inputs.task(trained_on[name].name) for name in {at.task for at in chosen}}

        def is_twin(at: Coordinates) -> bool:
            readout, task = Readout.of(at.representation), tasks[at.task]
            has_none = at.perturbation == "no-history" and task.turns == task.counts
            if has_none and at._replace(perturbation="none") in chosen:
                single[at.task] = None
                return True
            last = at._replace(representation=readout.with_vectors("states"))
            return readout.layer == depths[at.model] and last in chosen

        single: dict[str, None] = {}
        kept = [at for at in selection.cells if not is_twin(at)]
        reasons = [f"{task}: `no-history`, since single turns have none to lose" for task in single]
        return replace(selection, cells=kept, left_out=selection.left_out + reasons)

    def wanted(self) -> Iterator[tuple[Job, Owner]]:
        """Go as far as the results allow, and give each job that can run with its owner."""
        for owner in self.owners:  # each owner comes after those that it waits for
            if owner.can_start:
                yield from ((job, owner) for job in owner.process.wanted())

    def most_jobs(self) -> int:
        """How many jobs the plan has if none is shared or fails, counted without making any."""
        return sum(step.count for owner in self.owners for step in owner.steps)

    def advance(self) -> bool:
        """Whether any job is left to run."""
        return bool(list(self.wanted()))

    @property
    def complete(self) -> bool:
        """Whether every cell and every perplexity has its result, as of the last advance."""
        return all(owner.process.done for owner in self.owners)

    def finished_jobs(self) -> dict[str, Job]:
        jobs = (job for owner in self.owners for job in owner.process.jobs().values())
        return {job.key: job for job in jobs if self.results.get(job) is not None}
