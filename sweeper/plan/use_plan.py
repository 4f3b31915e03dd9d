"""The plan of measuring whether one model uses one task's label."""

from sweeper.plan import costs
from sweeper.plan.job_results import Process, Steps
from sweeper.plan.model_plan import ModelPlan
from sweeper.plan.steps import Step, in_order
from trainables.jobs import Use


class UsePlan:
    """It takes the model's first model seed."""

    def __init__(self, subject: ModelPlan, task: str) -> None:
        self.subject, self.spec, self.task, inputs = subject, subject.spec, task, subject.inputs
        cost = costs.use(subject.size, inputs.task(task), *inputs.replied[task].turns)
        self.job: Use | None = None  # once the model is trained
        self.steps = [Step("use", 1, cost, self._measure)]
        self.process = Process(in_order(self.steps), subject.results)

    @property
    def can_start(self) -> bool:
        return bool(self.subject.models)

    @property
    def failure(self) -> str:
        return self.process.failure if self.can_start else self.subject.failure

    def _measure(self) -> Steps:
        inputs = self.subject.inputs
        material = inputs.replied[self.task].material
        self.job = Use(model=self.subject.models[0], material=material, precision=inputs.precision)
        yield [self.job]
