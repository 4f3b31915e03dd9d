"""The stages at the shapes of the papers' models, on this machine's GPU if it has one.

Weights and words are random, so it needs no download. Each stage is stopped after a few seconds.
"""

import math
import random
from functools import partial

import torch

from benchmarks.measure import Setup
from trainables import worker
from trainables.data.records import Example, Splits, dialog_of
from trainables.doctor import samples
from trainables.doctor.trial import seconds_of_a_step
from trainables.jobs import Probe
from trainables.models.scratch import learn_vocabulary
from trainables.store import texts
from trainables.training import gpu
from trainables.training.device import describe

SECONDS_A_STAGE = 10
MODELS = {  # the kind of network, its sizes and the paper's batch size
    "transformer": ("bart", samples.like_bart(512, 2, 8, 2048) | {"vocab_size": 12_201}, 128),
    "blenderbot-small": ("blenderbot-small", {"vocab_size": 54_944}, 64),
    "dialogpt-small": ("gpt2", {"vocab_size": 50_257}, 16),
    "rnn-attn-small": ("dialog-lstm", {"vocab_size": 20_676, "attention": True}, 64),
}
RATES = (5e-5, 1e-4, 2e-4, 3e-4, 5e-4)


def _dialogs(count: int) -> Splits:
    """About as long as DailyDialog's: 8 turns of 14 words on average."""
    draw = random.Random(0)

    def dialog() -> Example:
        lengths = (draw.randint(3, 25) for _ in range(draw.randint(2, 14)))
        turns = (" ".join(f"w{draw.randrange(500)}" for _ in range(n)) for n in lengths)
        return Example(dialog_of(turns), f"w{draw.randrange(6)}")

    sizes = {"train": count, "validation": count // 8, "test": count // 8}
    return {split: [dialog() for _ in range(size)] for split, size in sizes.items()}


def run(setup: Setup) -> None:
    if (on_gpu := gpu.count() > 0) and (fault := gpu.fault()):
        raise SystemExit(fault)
    if not on_gpu and not setup.tiny:
        print("\n`papers` needs a GPU, and must be the only benchmark that is named.")
        return
    splits, store = _dialogs(16 if setup.tiny else 2048), setup.new_store()
    turns = (turn for dialog in splits["train"] for turn in dialog.turns)
    tokenizer, data = learn_vocabulary(turns, 1000), samples.stored(store, splits)
    task = texts.index(store, data)
    print(f"\nA step at the papers' shapes on the {describe()}, in {setup.precision}")
    for name, (kind, sizes, batch_size) in MODELS.items():
        sizes = samples.TINY[kind] if setup.tiny else sizes
        sample = samples.saved(kind, sizes, tokenizer, setup.scratch / name)
        size, epochs = (8, 1) if setup.tiny else (batch_size, 20)
        for stage, jobs in samples.bundles(sample, data, task, setup.precision, size, epochs):
            if stage in ("lora", "snapshot", "mdl"):
                continue
            teams = {stage: jobs}
            if isinstance(first := jobs[0], Probe):
                first = first.but(test=None, dropout=0.1)
                first = first.but(batch_size=128) if stage == "mlp" else first
                teams = {
                    f"{stage}, one probe": [first],
                    f"{stage}, five points": [first.but(learning_rate=rate) for rate in RATES],
                }
            for title, team in teams.items():
                bundle = worker.Bundle(tuple(team), store.uri)
                limit = math.inf if stage == "encode" else SECONDS_A_STAGE  # the probes need it
                seconds = seconds_of_a_step(partial(worker.run, bundle), limit)
                line = f"  {name:<18}{title:<22}{1000 * (seconds or math.nan):9.1f} ms"
                if on_gpu:
                    line += f"{torch.cuda.max_memory_allocated() / 1e9:7.1f} GB"
                    torch.cuda.reset_peak_memory_stats()
                print(line, flush=True)
