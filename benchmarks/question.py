"""Questions with no options, against the script of an expert.

ConvAbuse and Banking77 are not built in. The data folder needs the publishers' files as
`convabuse/*.csv` (the three of `2_splits`) and `banking77/test.csv`.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import sweeper
from benchmarks import material, script
from benchmarks.measure import Setup, show, timed
from benchmarks.space import SWEEP
from trainables.data.folds import folds_of
from trainables.data.labels import is_imbalanced
from trainables.probes import linear, scale
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.problem import Problem
from trainables.probes.target import Classes
from trainables.training.device import accelerator

PYTHIA, SMOLLM = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"


def _rows(setup: Setup, task: str) -> pd.DataFrame:
    """The task as a user's file has it, without a split."""
    if setup.tiny or task == "acts":
        turns = material.task(setup, "dailydialog-act")["train" if setup.tiny else "validation"]
        rows = [(e.turns[-1], e.label, e.group or n) for n, e in enumerate(turns[:1000])]
        return pd.DataFrame(rows, columns=["text", "label", "dialog_id"])
    if task == "banking":
        return pd.read_csv(setup.data / "banking77/test.csv").rename(columns={"category": "label"})
    files = sorted((setup.data / "convabuse").glob("*.csv"))
    turns = pd.concat(pd.read_csv(file, keep_default_na=False, dtype=str) for file in files)
    against, others = (
        turns.filter(regex=rf"is_abuse\.{ratings}$").map(lambda s: s.count("1")).sum(axis=1)
        for ratings in (r"-\d", "[01]")
    )
    labels = np.where(against > others, "abuse", "fine")  # by the majority of its annotators
    found = pd.DataFrame({"text": turns.user, "label": labels, "dialog_id": turns.conv_id})
    return found.sample(300, random_state=0) if task == "abuse-300" else found


def _metric(rows: pd.DataFrame) -> str:
    return "macro_f1" if is_imbalanced(rows.label) else "accuracy"


def _output(*command: object) -> str:
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def run(setup: Setup, model: str, task: str) -> None:
    """From the start of the process to its end, on all cores."""
    rows, out = _rows(setup, task), Path(tempfile.mkdtemp(dir=setup.scratch))
    rows.to_csv(file := out / f"{task}.csv", index=False)
    path, metric = material.tiny_llama(setup) if setup.tiny else model, _metric(rows)

    def theirs() -> Sequence[float]:
        return [float(_output(script.__file__, path, file, metric, setup.precision).split()[-1])]

    def ours() -> Sequence[float]:
        flags = "--out", out, "--set", f"precision={setup.precision}"
        _output(SWEEP, "--model", path, "--task", file, *flags)
        return list(pd.read_csv(next(out.glob("*/best.csv")))["mean"])

    timings = [timed("transformers, scikit-learn", theirs), timed("ours", ours)]
    title = f"Every layer of {model} on {len(rows):,} turns of {task}, start-up included"
    show(title, metric, timings, setup.precision)


def fits(setup: Setup) -> None:
    """One nested cross-validation of pythia-70m's third layer, in the same folds on one core."""
    model = {"path": material.tiny_llama(setup) if setup.tiny else PYTHIA, "format": "plain"}
    for task in ("abuse",) if setup.tiny else ("abuse", "acts", "banking"):
        rows = _rows(setup, task)
        x = sweeper.encode(model, rows.text, "layer-1" if setup.tiny else "layer-3", history=False)
        y, metric = rows.label.factorize()[0], _metric(rows)
        folds = folds_of(rows.label, rows.get("dialog_id", rows.text), script.FOLDS, seed=0)
        timings = [
            timed(name, partial(side, x, y, folds, metric))
            for name, side in (("scikit-learn", _their_fits), ("ours", _our_fits))
        ]
        show(f"The fits of {len(y):,} examples in {y.max() + 1} classes", metric, timings, "fp32")


def _their_fits(x: np.ndarray, y: np.ndarray, folds: np.ndarray, metric: str) -> list[float]:
    return [script.score(y, script.nested(x, y, folds, metric)[0], metric)]


def _our_fits(x: np.ndarray, y: np.ndarray, folds: np.ndarray, metric: str) -> list[float]:
    features, on = torch.tensor(x), accelerator("fp32")
    scale.standardize(features, scale.moments(features))
    target = Classes(list(map(str, range(y.max() + 1))), balanced=metric == "macro_f1")
    data = Labelled(Vectors(features, on.device), torch.from_numpy(y))
    problem = Problem(target, {}, 0, on, load_model=None, learn=None)
    [found] = linear.cross_validate(problem, data, [folds])
    return [script.score(y, found.logits.argmax(1).numpy(), metric)]
