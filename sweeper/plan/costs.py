"""Rough costs of jobs, from the sizes of models and data. They may be off by a factor of 2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeper.inputs.datasets import Prepared
from sweeper.space.cells import Config, decoder_depth, layers_of
from trainables.data.records import Split
from trainables.models import budgets
from trainables.models.families import family_of, position_limit
from trainables.probes.methods import MLP_WIDTH, SOFT_TOKENS, Method
from trainables.use.material import HISTORY, LONGEST, STEM_TOKENS

TOKENS_PER_WORD = 1.2
GPU_BYTES = 24e9  # of the card in cluster.yaml
CALLS_OF_A_STACK = 1.5  # operator calls in a step of a decoder stack, relative to one probe's


@dataclass(frozen=True)
class Cost:
    """The cost of one job, or of one epoch of it."""

    flops: float = 0
    steps: float = 0  # of a Transformer; each has an overhead however small the model is
    disk: float = 0  # bytes
    spared: float = 0  # the steps that a GPU saves by training decoder probes in stacks

    def times(self, factor: float) -> "Cost":
        return Cost(self.flops * factor, self.steps * factor, self.disk, self.spared * factor)

    def seconds(self, flops_per_second: float, *, gpu: bool = False) -> float:
        return self.flops / flops_per_second + (self.steps - gpu * self.spared) * 0.01


@dataclass(frozen=True)
class Size:
    """Counts of weights. Each costs 2 FLOPs per token forward, and 6 in training."""

    width: int
    encoder: float
    decoder: float  # for each token that it writes
    reading: float  # the keys and values of cross-attention, for each token of the source
    table: float
    causal: bool
    positions: int

    @classmethod
    def of(cls, config: Config, words: float = float("inf")) -> "Size":
        """Estimate from a configuration. A corpus of `words` gives about 13 √words entries."""

        def first(*names: str, default: int) -> int:
            return next((config[name] for name in names if config.get(name)), default)

        width = first("d_model", "hidden_size", "n_embd", "dim", default=768)
        inner = first("encoder_ffn_dim", "d_ff", "intermediate_size", default=4 * width)
        layers = layers_of(config)
        decoder_layers = decoder_depth(config)
        layer, half_attention = 4 * width**2 + 2 * width * inner, 2 * width**2
        return cls(
            width=width,
            encoder=layers * layer,
            decoder=decoder_layers * (layer + half_attention),
            reading=decoder_layers * half_attention,
            table=width * min(first("vocab_size", default=0), 13 * words**0.5),
            causal=family_of(config).kind == "decoder",
            positions=position_limit(config),
        )

    def cut(self, share: float) -> "Size":
        """The size with only this share of the decoder's blocks."""
        return replace(self, decoder=self.decoder * share, reading=self.reading * share)


def reading_dialogs(size: Size, corpus: Prepared, split: Split) -> Cost:
    """One forward pass. An encoder reads each turn once for every response that follows it."""
    tokens = corpus.words[split] * TOKENS_PER_WORD
    if size.causal:
        return Cost(2 * tokens * (size.encoder + size.table))
    rereads = 0.7 * corpus.turns[split] / corpus.counts[split]
    per_token = rereads * (size.encoder + size.reading) + size.decoder + size.table
    return Cost(2 * tokens * per_token)


def dialog_epoch(size: Size, corpus: Prepared, batch_size: int) -> Cost:
    flops = 3 * reading_dialogs(size, corpus, "train").flops
    flops += reading_dialogs(size, corpus, "validation").flops
    weights = size.encoder + size.table + (0 if size.causal else size.decoder + size.reading)
    return Cost(flops, 2 * corpus.turns["train"] / batch_size, 4 * weights)


def paused_probe(size: Size, method: Method) -> float:
    """The bytes of a paused probe: its weights, and Adam's two moments."""
    is_large = method.decoder == "trained"
    return 12 * (size.decoder + size.reading if is_large else 2 * size.width * MLP_WIDTH)


def encoding(
    size: Size, task: Prepared, *, pooled: bool, precision: str, prefixes: bool = True
) -> Cost:
    """The cost of encoding a task.

    `prefixes` says that the examples are unperturbed, so that some are prefixes of others.
    """
    tokens = sum(task.words.values()) * TOKENS_PER_WORD
    if size.causal and task.distinct_words and prefixes:
        # An example that is cut shares no row. Lengths are taken to be even up to twice their mean.
        cut = max(0, task.size * (1 - size.positions * task.size / (2 * tokens)))
        tokens = task.distinct_words * TOKENS_PER_WORD + cut * size.positions
    tokens = min(tokens, task.size * size.positions)
    if pooled:
        disk = task.size * 2 * size.width * 4.0
    else:
        disk = tokens * size.width * (2 if precision == "bf16" else 4)
    return Cost(2 * tokens * size.encoder, tokens / 1000, disk)


def asking(size: Size, task: Prepared) -> Cost:
    """The question names each answer, and then the model scores each."""
    answers = 3 * len(task.names)
    tokens = sum(task.words.values()) * TOKENS_PER_WORD + task.size * (15 + 2 * answers)
    return Cost(2 * (tokens * size.encoder + task.size * answers * size.table), tokens / 1000)


def use(size: Size, task: Prepared, fitted: int, tested: int) -> Cost:
    """Erasers take two passes over their turns. Each test turn is read thrice, with the replies."""
    turn = TOKENS_PER_WORD * task.words["train"] / task.turns["train"] + 1
    whole = turn * task.turns["train"] / task.counts["train"]
    reading = min(whole, turn + HISTORY, LONGEST) * size.encoder
    replying = STEM_TOKENS * ((size.encoder if size.causal else size.decoder) + 3 * size.table)
    return Cost(2 * ((2 * fitted + 3 * tested) * reading + 3 * tested * replying), tested)


def probe_epoch(size: Size, task: Prepared, method: Method, batch_size: int) -> Cost:
    examples = task.counts["train"]
    steps = examples / batch_size
    tokens = task.words["train"] * TOKENS_PER_WORD
    if method.is_decoder_probe:
        passes = 6 if method.decoder == "trained" else 4
        return Cost(
            passes * examples * SOFT_TOKENS * size.decoder + 4 * tokens * size.reading, steps
        )
    if method.reads == "tokens":
        return Cost(200 * tokens * size.width, steps / 5)
    weights = size.decoder + size.reading if method.needs_decoder else 2 * size.width * MLP_WIDTH
    return Cost(4 * examples * weights, steps / 10)


def regression(size: Size, task: Prepared) -> Cost:
    """One replicate of `linear`. A step of L-BFGS is two products with the features."""
    outputs, steps = (1, 50) if len(task.names) <= 2 else (len(task.names), 100)
    fits = math.comb(task.folds.count, 2) if task.folds else 1
    examples, width = task.counts["train"], size.width
    return Cost(4 * examples * width * outputs * fits * steps + 2 * examples * width**2, steps=5)


def probes(size: Size, method: Method, epoch: Cost, rounds: Sequence[tuple[int, float]]) -> Cost:
    """The mean cost of a probe. Each of `rounds` is (probes that train side by side, epochs)."""
    count = sum(probes for probes, _ in rounds)
    mean = epoch.times(sum(probes * epochs for probes, epochs in rounds) / count)
    if method.reads == "vectors":
        return replace(mean, steps=epoch.steps * sum(epochs for _, epochs in rounds) / count)
    _, most = method.at_once
    if method.decoder == "trained":
        each = budgets.BYTES_PER_STACKED_WEIGHT * (size.decoder + size.reading)
        most = max(1, min(most, int(budgets.SHARE_OF_A_GPU_FOR_STACKS * GPU_BYTES / each)))
    stacked = sum(min(n, CALLS_OF_A_STACK * math.ceil(n / most)) * epochs for n, epochs in rounds)
    return replace(mean, spared=mean.steps - epoch.steps * stacked / count)
