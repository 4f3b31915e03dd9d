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
    on, model = accelerator(job.precision), loading.load(job.model, store)
    model.network.to(on.device).eval()
    model.refuse_lookahead()
    material = Material(*(examples.read(store, *keys) for keys in job.material))
    store.put(job.key, {"figures": measured(model, material, on)})
