"""The methods `msp`, its two ablations and `prompt`: building decoder probes, and fitting them."""

import copy
import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import fields

import torch
from torch import nn

from trainables.models import budgets
from trainables.models.stacks import weights_in
from trainables.probes import adam
from trainables.probes.adam import scores as scores
from trainables.probes.inputs import Labelled, TokenStates
from trainables.probes.methods import MSP, Decoder
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.msp.decoder_stack import SEARCHED, DecoderEpochs, can_be_stacked
from trainables.probes.msp.isolation import prove_isolation
from trainables.probes.msp.last_block import narrow
from trainables.probes.problem import Fitted, Problem, Trial
from trainables.training import progress
from trainables.training.device import choose_plain_attention, gpu_memory, prepare


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    """Train the probes in stacks where there is room, or else one at a time."""
    room = _room(problem, trials, train.inputs)
    size = math.ceil(len(trials) / math.ceil(len(trials) / room)) if room else 1
    for start in range(0, len(trials), size):
        some = trials[start : start + size]
        probes = (_stack_of if room else _alone)(problem, some, train.inputs)
        goal = adam.objective(problem, train, validation, DecoderEpochs if room else None)
        with progress.part(start, len(some), len(trials)):
            fitted = list(adam.fit(problem, some, probes, goal))
        yield from fitted
        if start + size < len(trials):  # free them now; accelerate makes reference cycles
            del probes, goal, fitted
            gc.collect()


def build(problem: Problem, trial: Trial, inputs: TokenStates) -> DecoderProbe:
    switches = Decoder(*(problem.settings[switch.name] for switch in fields(Decoder)))
    return _built(problem, trial, switches, inputs.width)


def weights_of_msp(problem: Problem, trial: Trial) -> int:
    return weights_in(_built(problem, trial, MSP, None))


def _built(problem: Problem, trial: Trial, switches: Decoder, width: int | None) -> DecoderProbe:
    layers = problem.settings.get("decoder_layers")
    model = problem.load_model(trial.dropout, layers)
    torch.manual_seed(trial.seed)
    probe = DecoderProbe(model, problem.target.names, switches, trial.dropout, layers, width)
    del model
    if layers:  # a reference cycle could keep the network's word tables in memory
        gc.collect()
    return probe


def _alone(problem: Problem, trials: Sequence[Trial], inputs: TokenStates) -> list[nn.Module]:
    probe = build(problem, trials[0], inputs)
    prepare(probe, problem.on)  # this chooses the attention kernel
    return [_proved(probe)]


def _stack_of(problem: Problem, trials: Sequence[Trial], inputs: TokenStates) -> list[nn.Module]:
    first: dict[int, DecoderProbe] = {}  # by seed
    probes: list[nn.Module] = []
    for trial in trials:
        if trial.seed in first:
            probes.append(_twin(first[trial.seed]))
        else:
            probes.append(first.setdefault(trial.seed, _for_a_stack(problem, trial, inputs)))
    return probes


def _for_a_stack(problem: Problem, trial: Trial, inputs: TokenStates) -> DecoderProbe:
    probe = build(problem, trial._replace(dropout=SEARCHED), inputs).to(problem.on.device)
    choose_plain_attention(probe)  # a fused kernel takes one rate of dropout
    return _proved(probe)


def _proved(probe: DecoderProbe) -> DecoderProbe:
    """Prove that the probe keeps its sources apart, and then narrow its last block.

    The proof comes first, since it needs the output of every soft token. Training needs only the
    last three.
    """
    prove_isolation(probe.decoder, probe.soft_tokens, probe.state_width)
    return narrow(probe)


def _room(problem: Problem, trials: Sequence[Trial], inputs: TokenStates) -> int:
    """How many probes a stack can have. It is 0 if they must be trained one by one."""
    if not budgets.STACKS_DECODERS[problem.on.device.type]:
        return 0
    probe = _for_a_stack(problem, trials[0], inputs)
    trained = sum(weight.numel() for weight in probe.parameters() if weight.requires_grad)
    frozen = sum(weight.nbytes for weight in probe.parameters() if not weight.requires_grad)
    shares_frozen = len({trial.seed for trial in trials}) == 1
    each = budgets.BYTES_PER_STACKED_WEIGHT * trained + (0 if shares_frozen else 2 * frozen)
    room = (budgets.SHARE_OF_A_GPU_FOR_STACKS * gpu_memory() - frozen) / each
    return int(min(room, len(trials))) if room >= 2 and can_be_stacked(probe, problem.on) else 0


def _twin(probe: DecoderProbe) -> DecoderProbe:
    """A copy that shares the frozen weights."""
    frozen = {id(weight): weight for weight in probe.parameters() if not weight.requires_grad}
    return copy.deepcopy(probe, frozen)
