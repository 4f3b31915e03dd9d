"""The peak memory of each kind of job on a pretrained model, and what would make it smaller.

`trainables.footprint` counts the weights and a batch. This module says which batch that is.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from sweeper.inputs.datasets import Prepared
from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.costs import TOKENS_PER_WORD
from sweeper.plan.model_plan import ModelPlan
from sweeper.plan.plan import Plan
from sweeper.space.cells import decoder_depth
from sweeper.space.schema import Pretrain
from trainables.jobs import OF_WEIGHTS, encodings
from trainables.models import budgets
from trainables.models.families import position_limit
from trainables.models.shapes import Lora
from trainables.use.material import HISTORY

LIBRARIES = 0.55e9  # bytes of a process that has imported our libraries, or of a GPU's context
FEWEST_WEIGHTS = 10**8  # a smaller model's jobs fit anywhere, and are not counted
BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}
NAMES = {
    "finetune": "fine-tuning",
    "score": "scoring",
    "encode": "encoding",
    "decoder_probe": "decoder probes",
    "use": "measuring use",
}

Shape = tuple[int, int]  # of a batch: its rows, and the tokens of each


class Peak(NamedTuple):
    """A job's peak memory in bytes."""

    weights: float  # with their gradients and Adam's moments, if they are trained
    batch: float | None  # None if the model's code cannot run on fake tensors
    least: float = 0  # for its longest example alone

    @property
    def total(self) -> float:
        return LIBRARIES + self.weights + (self.batch or 0)


@dataclass(frozen=True)
class Footprint:
    """The memory that one model's jobs need, on a GPU or in main memory."""

    folder: Path
    trust_remote_code: bool
    weights: int
    dtype: str
    precision: str
    gpu: bool

    @cache  # noqa: B019 (it holds no more than these few fields)
    def count(
        self, name: str, dtype: str, *given: Any, **named: Any
    ) -> tuple[int, int, int | None]:
        """The bytes of the weights, of those that are trained, and of a batch."""
        from trainables import footprint
        from trainables.models.checkpoint import networks

        # A GPU's fused attention has dropout, and a CPU would fall back on a larger kernel for it.
        like = networks.empty(self.folder, self.trust_remote_code, 0.0 if self.gpu else 0.1)
        with suppress(footprint.Uncountable), footprint.faked(like, networks.DTYPES[dtype]) as fake:
            found = getattr(footprint, name)(fake, *given, **named)
            module, batch = found if isinstance(found, tuple) else (fake.network, found)
            return footprint.bytes_of(module), footprint.bytes_of(module, trained=True), batch
        return self.weights * BYTES[dtype], 0, None

    def encoding(self, usual: int, longest: int) -> Peak:
        tokens = budgets.TOKENS_AT_ONCE["cuda" if self.gpu else "cpu"]
        weights, _, batch = self.count("encoding", self.dtype, self.precision, _rows(tokens, usual))
        if batch is None or longest <= tokens:
            return Peak(weights, batch)
        least = self.count("encoding", self.dtype, self.precision, (1, longest))[-1] or 0
        return Peak(weights, max(batch, least), least)

    def scoring(self, shape: Shape) -> Peak:
        weights, _, batch = self.count("scoring", self.dtype, shape)
        return Peak(weights, batch)

    def fine_tuning(self, shape: Shape, lora: Lora | None) -> Peak:
        given = self.dtype if lora else "fp32", self.precision, shape, lora
        weights, trained, batch = self.count("fine_tuning", *given, gpu=self.gpu)
        return Peak(weights + self._states * trained, batch)

    def decoder_probe(self, shape: Shape, layers: int | None, depth: int, trained: bool) -> Peak:
        """In main memory, the model's blocks and tables are held while they are copied."""
        given = "fp32", self.precision, shape, layers
        weights, own, batch = self.count("decoder_probe", *given, trained=trained, gpu=self.gpu)
        training = Peak(weights + self._states * own, batch)
        loading = Peak(4 * self.weights * (layers or depth) / depth + weights, 0)
        return training if self.gpu else max(training, loading, key=lambda peak: peak.total)

    @property
    def _states(self) -> int:
        """Beside a trained weight lie its gradient, two moments and, on a CPU, its best copy."""
        return 3 if self.gpu else 4


def _rows(tokens: int, length: int) -> Shape:
    return max(1, tokens // length), length


class Need(NamedTuple):
    kind: str  # a field of `Resources`
    model: str
    peak: Peak
    remedy: Callable[[float], str]  # takes the bytes that are available
    passes: float = 0  # over its weights if they are offloaded, or 0 if they cannot be spread


def needs(plan: Plan, on_gpu: Callable[[str], bool]) -> Iterator[Need]:
    """The memory needs of the remaining work. `on_gpu` takes a kind of job."""
    large = {s for s in plan.subjects if s.counts and s.counts.weights >= FEWEST_WEIGHTS}
    for subject in plan.subjects:
        if subject in large and not subject.process.done:
            yield from _model_needs(subject, on_gpu)
    for cell in plan.cells:
        if cell.subject in large and cell.subject and not cell.process.done:
            yield from _cell_needs(cell, cell.subject, on_gpu)
    for use in plan.uses:
        if (subject := use.subject) in large and not use.process.done:
            fitted, tested = plan.inputs.replied[use.task].turns
            weights, batch, _ = _footprint(subject, on_gpu("use")).encoding(2 * HISTORY, 0)
            # It holds one block's states of all the turns that erasers are fitted to, in fp64 too.
            held = 16 * fitted * 2 * HISTORY * subject.size.width + 4 * budgets.LOGITS_AT_ONCE
            peak = Peak(weights, (batch or 0) + held)
            remedy = partial(_fewer_bytes, subject)
            yield Need("use", subject.spec.name, peak, remedy, fitted / 8 + tested)


def highest(found: Iterable[Need]) -> dict[str, float]:
    """The highest peak in bytes, by kind of job."""
    peaks = {need.kind: need.peak.total for need in sorted(found, key=lambda n: n.peak.total)}
    return {kind: peaks[kind] for kind in NAMES if kind in peaks}


def _footprint(subject: ModelPlan, gpu: bool) -> Footprint:
    assert subject.counts
    spec, inputs = subject.spec, subject.inputs
    files = inputs.checkpoints[spec.name].folder, spec.trust_remote_code
    return Footprint(*files, subject.counts.weights, inputs.dtype_of(spec), inputs.precision, gpu)


def _model_needs(subject: ModelPlan, on_gpu: Callable[[str], bool]) -> Iterator[Need]:
    spec, inputs = subject.spec, subject.inputs
    if not subject.models:
        for name, stage in spec.stages.items():
            yield _training_need(subject, name, stage, _footprint(subject, on_gpu("finetune")))
    if corpus := inputs.scoring_corpus(spec):
        data = inputs.data(corpus)
        shape = _of_responses(budgets.RESPONSES_AT_ONCE, data, subject)
        passes = data.turns["test"] / budgets.RESPONSES_AT_ONCE
        peak = _footprint(subject, on_gpu("score")).scoring(shape)
        yield Need("score", spec.name, peak, partial(_fewer_bytes, subject), passes)


def _training_need(subject: ModelPlan, name: str, stage: Pretrain, footprint: Footprint) -> Need:
    spec, corpus = subject.spec, subject.inputs.data(subject.inputs.training_corpus(stage))
    shape = _of_responses(stage.batch_size or spec.batch_size, corpus, subject)
    remedy = f"Train an adapter with --set models.{spec.name}.{name}.lora.rank=16"
    remedy = _fewer_bytes(subject) if stage.lora else remedy
    return Need("finetune", spec.name, footprint.fine_tuning(shape, stage.lora), lambda _: remedy)


def _cell_needs(
    cell: CellPlan, subject: ModelPlan, on_gpu: Callable[[str], bool]
) -> Iterator[Need]:
    name, method, task = subject.spec.name, cell.method, cell.task
    wanted = (job for each in cell.features() for job in encodings(each, task.texts))
    usual, longest = _lengths(task, subject)
    if not subject.models or cell.results.lacking(list(wanted)):
        peak = _footprint(subject, on_gpu("encode")).encoding(usual, longest)
        is_shared = subject.size.causal and cell.encoded_under == "none"
        words = (is_shared and task.distinct_words) or sum(task.words.values())
        passes = TOKENS_PER_WORD * words / budgets.TOKENS_IF_OFFLOADED + len(task.chunks)
        passes = task.size / 4 if method.reads == "answers" else passes
        can_spread = cell.encoded_under not in OF_WEIGHTS
        yield Need("encode", name, peak, partial(_fewer_bytes, subject), passes * can_spread)
    if not method.needs_decoder:
        return
    footprint, depth = _footprint(subject, on_gpu("decoder_probe")), decoder_depth(subject.config)
    shape = (cell.settings.batch_size or 1, usual) if method.reads == "tokens" else (1, 1)

    def peak_of(layers: int | None) -> Peak:
        return footprint.decoder_probe(shape, layers, depth or 1, method.decoder == "trained")

    def cut(capacity: float) -> str:
        one, two = peak_of(1).total, peak_of(2).total
        if one > capacity:
            return "Not even one block fits. Use a larger machine, or --set 'methods=[mlp]'"
        layers = 1 + int((capacity - one) / max(1, two - one))
        return f"Cut its decoder with --set models.{name}.probe.decoder_layers={layers}"

    yield Need("decoder_probe", name, peak_of(cell.decoder_layers), cut)


def _lengths(data: Prepared, subject: ModelPlan) -> tuple[int, int]:
    """The tokens of a long example and of the longest, as far as the model reads them."""
    limit = subject.spec.positions or position_limit(subject.config)
    usual = 2 * sum(data.words.values()) / data.size
    longest = min(limit, math.ceil(TOKENS_PER_WORD * (data.longest or usual)))
    return min(longest, math.ceil(TOKENS_PER_WORD * usual)), longest


def _of_responses(count: int, corpus: Prepared, subject: ModelPlan) -> Shape:
    """A batch of so many responses. A causal model has a dialog in each row, others a history."""
    usual, _ = _lengths(corpus, subject)
    each = max(1, corpus.turns["train"] / corpus.counts["train"] - 1)
    return max(1, round(count / each)) if subject.size.causal else count, usual


def _fewer_bytes(subject: ModelPlan, _capacity: float = 0) -> str:
    if subject.inputs.dtype_of(subject.spec) != "fp32":
        return "Use a larger machine or a smaller model."
    return f"Halve its weights with --set models.{subject.spec.name}.dtype=bf16"
