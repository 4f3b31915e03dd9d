"""From the jobs of probes to their untrained modules, alone or in stacks."""

import copy
import gc
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from accelerate import Accelerator
from torch import nn

from trainables.jobs import Probe
from trainables.models import budgets
from trainables.models.stacks import weights_in
from trainables.probes.classification import Inputs
from trainables.probes.inputs import TokenStates, Vectors
from trainables.probes.methods import MSP, Decoder, method_kind
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.msp.decoder_stack import SEARCHED, can_be_stacked
from trainables.probes.msp.isolation import prove_isolation
from trainables.probes.msp.last_block import narrow
from trainables.probes.own import OwnProbe, class_in
from trainables.probes.pooled import Mlp, width_for
from trainables.stages import loading
from trainables.store.entries import Store
from trainables.training.device import choose_plain_attention, gpu_memory, prepare


class Team(NamedTuple):
    """Probes that are in memory, and are trained, at the same time."""

    jobs: Sequence[Probe]
    modules: list[nn.Module]
    stacked: bool


def teams(
    jobs: Sequence[Probe], inputs: Inputs, classes: Sequence[str], store: Store, on: Accelerator
) -> Iterator[Team]:
    """The jobs' probes, in groups that train together. Each group is built on demand."""

    def decoder_probe(job: Probe) -> DecoderProbe:
        probe = build(job, inputs, classes, store)
        assert isinstance(probe, DecoderProbe)
        return probe

    def alone(job: Probe) -> DecoderProbe:
        prepare(probe := decoder_probe(job), on)  # this also chooses the attention kernel
        return _proved(probe)

    def marked(job: Probe) -> DecoderProbe:
        probe = decoder_probe(job.but(dropout=SEARCHED)).to(on.device)
        choose_plain_attention(probe)  # a fused kernel takes one rate of dropout
        return _proved(probe)

    def stack_of(some: Sequence[Probe]) -> list[nn.Module]:
        first: dict[int, DecoderProbe] = {}
        return [
            _twin(first[job.seed]) if job.seed in first else first.setdefault(job.seed, marked(job))
            for job in some
        ]

    if not isinstance(method_kind(jobs[0].method), Decoder):
        yield Team(jobs, [build(job, inputs, classes, store) for job in jobs], not jobs[0].code)
    elif budgets.STACKS_DECODERS[on.device.type] and (most := _room(marked(jobs[0]), jobs, on)):
        size = math.ceil(len(jobs) / math.ceil(len(jobs) / most))
        for start in range(0, len(jobs), size):
            yield Team(some := jobs[start : start + size], stack_of(some), stacked=True)
    else:
        yield from (Team([job], [alone(job)], stacked=False) for job in jobs)


def _proved(probe: DecoderProbe) -> DecoderProbe:
    """Prove that the probe keeps its sources apart, and then narrow its last block.

    The proof comes first, since it needs the output of every soft token. Training needs only the
    last three.
    """
    prove_isolation(probe.decoder, probe.soft_tokens, probe.state_width)
    return narrow(probe)


def _room(probe: DecoderProbe, jobs: Sequence[Probe], on: Accelerator) -> int:
    """How many such probes a stack can have. It is 0 if they must be trained one by one."""
    trained = sum(weight.numel() for weight in probe.parameters() if weight.requires_grad)
    frozen = sum(weight.nbytes for weight in probe.parameters() if not weight.requires_grad)
    shares_frozen = len({job.seed for job in jobs}) == 1
    each = budgets.BYTES_PER_STACKED_WEIGHT * trained + (0 if shares_frozen else 2 * frozen)
    room = (budgets.SHARE_OF_A_GPU_FOR_STACKS * gpu_memory() - frozen) / each
    return int(min(room, len(jobs))) if room >= 2 and can_be_stacked(probe, on) else 0


def _twin(probe: DecoderProbe) -> DecoderProbe:
    """A copy that shares the frozen weights."""
    frozen = {id(weight): weight for weight in probe.parameters() if not weight.requires_grad}
    return copy.deepcopy(probe, frozen)


def build(job: Probe, inputs: Inputs, classes: Sequence[str], store: Store) -> nn.Module:
    method = method_kind(job.method)
    if isinstance(method, Decoder):
        assert isinstance(inputs, TokenStates)
        return _decoder_probe(job, method, classes, store, inputs.states.shape[1])
    assert isinstance(inputs, Vectors)
    size = inputs.features.shape[1]
    if code := job.code:
        kind = class_in(code.source, code.name, code.file)
        torch.manual_seed(job.seed)
        return OwnProbe(kind, size, len(classes), job.dropout)
    width = method.width
    if width is None:
        weights = weights_in(_decoder_probe(job, MSP, classes, store))
        width = width_for(weights, size, method.hidden_layers)
    torch.manual_seed(job.seed)
    return Mlp([size, *[width] * method.hidden_layers, len(classes)], job.dropout)


def _decoder_probe(
    job: Probe,
    method: Decoder,
    classes: Sequence[str],
    store: Store,
    state_width: int | None = None,
) -> nn.Module:
    model = loading.load(job.features.model, store, job.dropout, job.decoder_layers)
    torch.manual_seed(job.seed)
    probe = DecoderProbe(model, classes, method, job.dropout, job.decoder_layers, state_width)
    del model
    if job.decoder_layers:  # a reference cycle could keep the network's word tables in memory
        gc.collect()
    return probe
