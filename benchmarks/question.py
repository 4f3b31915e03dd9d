"""One question about one model, from the start of the process to its end, on all cores."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks import material
from benchmarks.measure import Setup, show, timed
from benchmarks.space import swept
from trainables.data.records import SPLITS, Splits

MODEL, LAYER = "HuggingFaceTB/SmolLM2-135M", 15
DIALOGS = (70, 10, 20)  # in each split
SCRIPTS = Path(__file__).parent / "scripts"


def _every_turn(setup: Setup) -> Splits:
    """Every turn of the first dialogs of DailyDialog's validation split, with its act."""
    if setup.tiny:
        return material.task(setup, "")
    turns = material.task(setup, "dailydialog-act")["validation"]
    dialogs = (list(dialog) for _, dialog in groupby(turns, lambda turn: turn.group))
    return {
        split: [turn for dialog in islice(dialogs, count) for turn in dialog]
        for split, count in zip(SPLITS, DIALOGS, strict=True)
    }


def _script(setup: Setup, name: str, arguments: Sequence[object]) -> list[float]:
    command = map(str, [sys.executable, SCRIPTS / f"with_{name}.py", *arguments, setup.precision])
    environment = os.environ | {"LMPROBE_CACHE_DIR": str(setup.scratch / "lmprobe")}
    done = subprocess.run(list(command), env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return [float(done.stdout.split()[-1])]


def run(setup: Setup) -> None:
    task = _every_turn(setup)
    file = material.saved(task, setup.scratch / "acts.jsonl")
    if setup.tiny:
        model, layer = material.tiny_llama(setup), 1
    else:
        model, layer = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]), LAYER
    question = ["--model", model, "--task", file]
    one_layer = [*question, "--set", f"representations=layer-{layer}:last"]
    sides = {
        "transformers, scikit-learn": partial(_script, setup, "transformers", [model, layer, file]),
        "lmprobe": partial(_script, setup, "lmprobe", [model, layer, file]),
        "ours": partial(swept, setup, one_layer),
    }
    timings = [timed(name, side) for name, side in sides.items()]
    title = f"Layer {layer} on {sum(map(len, task.values())):,} turns, start-up included"
    show(title, "test accuracy", timings, setup.precision)
