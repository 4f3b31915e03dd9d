"""A user's program. It prints nothing, and fails if the library leaves a trace in its process."""

import faulthandler
import os
import signal
import sys
from pathlib import Path

import torch

import sweeper

PROBE = """
from torch import nn

class Plain(nn.Sequential):
    def __init__(self, features, classes, dropout):
        super().__init__(nn.Dropout(dropout), nn.Linear(features, classes))
"""


def process():
    return (
        [signal.getsignal(number) for number in signal.Signals],
        [os.fstat(descriptor).st_ino for descriptor in (1, 2)],
        (sys.stdout, sys.stderr, faulthandler.is_enabled(), Path.cwd(), dict(os.environ)),
        (torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()),
    )


def main(space):
    Path("probes.py").write_text(PROBE)
    signal.signal(signal.SIGTERM, lambda *_: None)
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    before = process()
    inline = sweeper.sweep(space, out="inline", inline=True)
    labels = inline.predict(["Hi"], method="own")
    assert "ray" not in sys.modules
    assert process() == before

    import ray

    before = process()
    tuned = sweeper.sweep(space, out="tuned")
    assert process() == before
    assert not ray.is_initialized()
    assert tuned.complete
    assert tuned.predict(["Hi"], method="own") == labels

    train, test = (sweeper.load("small", "tuned").features(split) for split in ("train", "test"))
    assert len(sweeper.probe(train, test, method="mlp", probe={"max_epochs": 2})) == 5
    assert len(sweeper.probe(train)) == 5
    [model] = Path("tuned/store/finetune").iterdir()
    assert sweeper.encode(model, ["Hi"]).shape == (1, 16)
    ours = (m for name, m in sys.modules.items() if name.startswith(("sweeper", "trainables")))
    Path("modules.txt").write_text("\n".join(module.__file__ for module in ours))


if __name__ == "__main__":
    main(sys.argv[1])
