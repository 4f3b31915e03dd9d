"""The peak memory of each kind of job on a pretrained model, and what would make it smaller.

The weights are counted exactly. What a batch takes is a guess from the average length of a text.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sweeper.inputs.datasets import Prepared
from sweeper.inputs.model_files import Counts
from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.costs import TOKENS_PER_WORD
from sweeper.plan.model_plan import ModelPlan
from sweeper.plan.plan import Plan
from sweeper.space.schema import Pretrain
from trainables.jobs import encodings
from trainables.models.budgets import LOGITS_AT_ONCE, RESPONSES_AT_ONCE, TOKENS_AT_ONCE
from trainables.models.families import family_of
from trainables.probes.methods import SOFT_TOKENS
from trainables.use.material import HISTORY

LIBRARIES = 0.7e9  # bytes of a process that has imported our libraries, or of a GPU's context
BYTES = {"fp32": 4, "bf16": 2}
LONGEST_BATCH = 2  # the longest batch is taken to be this many times the average
NAMES = {
    "finetune": "fine-tuning",
    "score": "scoring",
    "encode": "encoding",
    "decoder_probe": "decoder probes",
    "use": "measuring use",
}


class Peak(NamedTuple):
    """A job's peak memory in bytes."""

    certain: float  # weights, with their gradients and Adam's moments
    batch: float

    @property
    def total(self) -> float:
        return LIBRARIES + self.certain + self.batch


@dataclass(frozen=True)
class Footprint:
    """The memory that one model's jobs need, on a GPU or in main memory."""

    counts: Counts
    dtype: str
    precision: str
    gpu: bool
    encoder_decoder: bool

    def encoding(self) -> Peak:
        has_copy = (self.dtype, self.precision) == ("fp32", "bf16")  # autocast keeps a bf16 copy
        weights = self.counts.weights * (BYTES[self.dtype] + 2 * has_copy)
        return Peak(weights, TOKENS_AT_ONCE["cuda" if self.gpu else "cpu"] * self._block)

    def scoring(self, tokens: float) -> Peak:
        head = 4 * self.counts.words * self.counts.width * (self.dtype == "bf16")
        weights = self.counts.weights * BYTES[self.dtype] + head
        return Peak(weights, tokens * self._block + 2 * self._logits(tokens))

    def use(self, turns: int) -> Peak:
        """It holds one block's states of all the turns that erasers are fitted to."""
        states = 4 * turns * 2 * HISTORY * self.counts.width
        weights, batch = self.encoding()
        return Peak(weights, batch + 4 * states + self._logits(LOGITS_AT_ONCE))

    def fine_tuning(self, tokens: float) -> Peak:
        blocks = len(self.counts.blocks) * (1 + self.encoder_decoder)
        batch = tokens * blocks * self._block + 3 * self._logits(tokens)
        return Peak(self.counts.weights * self._per_trained_weight, batch)

    def lora(self, tokens: float, rank: int) -> Peak:
        """Under gradient checkpointing, only each block's input is kept."""
        counts = self.counts
        weights = counts.weights * BYTES[self.dtype]
        weights += rank * counts.linear_sides * self._per_trained_weight
        inputs = len(counts.blocks) * counts.width * BYTES[self.dtype]
        return Peak(weights, tokens * (inputs + 2 * self._block) + 3 * self._logits(tokens))

    def decoder_probe(
        self, layers: int | None, examples: int, tokens: float, *, trained: bool
    ) -> Peak:
        """`tokens` is the length of one example. The model is freed once its blocks are copied."""
        counts, kept = self.counts, self.counts.blocks[:layers]
        probe = sum(kept) + len(kept) * 4 * counts.width**2 * (not self.encoder_decoder)
        loading = 4 * (counts.weights - sum(counts.blocks) + sum(kept) + probe)
        training = probe * (self._per_trained_weight if trained else 4 + self._autocast)
        states = 3 * tokens * counts.width * BYTES[self.precision]
        batch = examples * len(kept) * (SOFT_TOKENS * self._block + states)
        if not self.gpu and loading > training + batch:
            return Peak(loading, 0)
        return Peak(training, batch)

    @property
    def _autocast(self) -> int:
        return 2 * (self.precision == "bf16")

    @property
    def _per_trained_weight(self) -> int:
        """Bytes for a weight, its gradient, two moments and, in main memory, its best copy."""
        return 16 + self._autocast + 4 * (not self.gpu)

    @property
    def _block(self) -> int:
        """The activations of one token in one block."""
        return (10 * self.counts.width + 4 * self.counts.widest) * BYTES[self.precision]

    def _logits(self, tokens: float) -> float:
        return 4 * min(tokens * self.counts.words, LOGITS_AT_ONCE)


class Need(NamedTuple):
    kind: str  # a field of `Resources`
    model: str
    peak: Peak
    remedy: Callable[[float], str]  # takes the bytes that are available


def needs(plan: Plan, on_gpu: Callable[[str], bool]) -> Iterator[Need]:
    """The memory needs of the remaining work. `on_gpu` takes a kind of job."""
    for subject in plan.subjects:
        if not subject.process.done and subject.counts:
            yield from _model_needs(subject, on_gpu)
    for cell in plan.cells:
        if cell.subject and not cell.process.done and cell.subject.counts:
            yield from _cell_needs(cell, cell.subject, on_gpu)
    for use in plan.uses:
        if not use.process.done and (subject := use.subject).counts:
            peak = _footprint(subject, on_gpu("use")).use(plan.inputs.replied[use.task].turns[0])
            yield Need("use", subject.spec.name, peak, partial(_fewer_bytes, subject))


def highest(found: Iterable[Need]) -> dict[str, float]:
    """The highest peak in bytes, by kind of job."""
    peaks = {need.kind: need.peak.total for need in sorted(found, key=lambda n: n.peak.total)}
    return {kind: peaks[kind] for kind in NAMES if kind in peaks}


def refusal(need: Need, capacity: float) -> str | None:
    """Why a job cannot fit, or None. Only the weights count, since a batch's size is uncertain."""
    if LIBRARIES + need.peak.certain <= capacity:
        return None
    return (
        f"`{need.model}` needs about {need.peak.total / 1e9:.1f} GB for {NAMES[need.kind]}, and "
        f"there are {capacity / 1e9:.1f} GB.\n{need.remedy(capacity)}\nTo try all the same, set "
        f"resources.{need.kind}.memory_gb to what a job may have."
    )


def _footprint(subject: ModelPlan, gpu: bool) -> Footprint:
    assert subject.counts
    has_two = family_of(subject.config).kind == "encoder-decoder"
    return Footprint(subject.counts, subject.spec.dtype, subject.inputs.precision, gpu, has_two)


def _model_needs(subject: ModelPlan, on_gpu: Callable[[str], bool]) -> Iterator[Need]:
    spec, inputs = subject.spec, subject.inputs
    if not subject.models:
        for name, stage in spec.stages.items():
            yield _training_need(subject, name, stage, _footprint(subject, on_gpu("finetune")))
    if corpus := inputs.scoring_corpus(spec):
        tokens = RESPONSES_AT_ONCE * _tokens_per_response(inputs.data(corpus), subject)
        peak = _footprint(subject, on_gpu("score")).scoring(tokens)
        yield Need("score", spec.name, peak, partial(_fewer_bytes, subject))


def _training_need(subject: ModelPlan, name: str, stage: Pretrain, footprint: Footprint) -> Need:
    spec, corpus = subject.spec, subject.inputs.data(subject.inputs.training_corpus(stage))
    tokens = (stage.batch_size or spec.batch_size) * _tokens_per_response(corpus, subject)
    if stage.lora:
        peak, remedy = footprint.lora(tokens, stage.lora.rank), _fewer_bytes(subject)
    else:
        peak = footprint.fine_tuning(tokens)
        remedy = f"Train an adapter with --set models.{spec.name}.{name}.lora.rank=16"
    return Need("finetune", spec.name, peak, lambda _: remedy)


def _cell_needs(
    cell: CellPlan, subject: ModelPlan, on_gpu: Callable[[str], bool]
) -> Iterator[Need]:
    name, method = subject.spec.name, cell.method
    wanted = [job for each in cell.features() for job in encodings(each, cell.task.texts)]
    if not subject.models or cell.results.lacking(wanted):
        peak = _footprint(subject, on_gpu("encode")).encoding()
        yield Need("encode", name, peak, partial(_fewer_bytes, subject))
    if not method.needs_decoder:
        return
    footprint = _footprint(subject, on_gpu("decoder_probe"))
    trained = method.decoder == "trained"
    examples = (cell.settings.batch_size or 0) if method.reads == "tokens" else 0
    data = cell.inputs.task(cell.trained_on.name)
    tokens = LONGEST_BATCH * TOKENS_PER_WORD * data.words["train"] / data.counts["train"]

    def peak_of(layers: int | None) -> Peak:
        return footprint.decoder_probe(layers, examples, tokens, trained=trained)

    def cut(capacity: float) -> str:
        depths = range(1, len(footprint.counts.blocks))
        if not (fitting := [n for n in depths if peak_of(n).total <= capacity]):
            return "Not even one block fits. Use a larger machine, or --set 'methods=[mlp]'"
        return f"Cut its decoder with --set models.{name}.probe.decoder_layers={max(fitting)}"

    yield Need("decoder_probe", name, peak_of(cell.decoder_layers), cut)


def _tokens_per_response(corpus: Prepared, subject: ModelPlan) -> float:
    """An encoder reads the history anew for each response."""
    turns = corpus.turns["train"]
    rereads = 1 if subject.size.causal else 1 + 0.5 * turns / corpus.counts["train"]
    return LONGEST_BATCH * TOKENS_PER_WORD * rereads * corpus.words["train"] / turns


def _fewer_bytes(subject: ModelPlan, _capacity: float = 0) -> str:
    if subject.spec.dtype == "bf16":
        return "Use a larger machine or a smaller model."
    return f"Halve its weights with --set models.{subject.spec.name}.dtype=bf16"
