"""The stage that measures whether a model uses a task's label when it replies."""

from collections.abc import Sequence

from trainables.jobs import Use
from trainables.stages import loading
from trainables.store import examples
from trainables.store.entries import Store
from trainables.training.device import accelerator
from trainables.use.material import Material
from trainables.use.measure import measured


def run(jobs: Sequence[Use], store: Store) -> None:
    [job] = jobs
    on = accelerator(job.precision)
    model = loading.frozen(job.model, store, on.device)
    model.refuse_lookahead()
    material = Material(*(examples.read(store, *keys) for keys in job.material))
    store.put(job.key, {"figures": measured(model, material, on)})
