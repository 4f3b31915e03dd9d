"""A whole space on all cores: stock Tune around the baselines, against the sweep."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import material, usual
from benchmarks.measure import Setup, show, timed
from sweeper import tables
from sweeper.display import terminal
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED
from sweeper.run import ray_runtime
from sweeper.space.schema import Search
from trainables.data.records import Splits
from trainables.models.shapes import Shape
from trainables.probes.methods import METHODS

SHAPE = Shape(architecture="transformer", layers=2, width=64, heads=2, feed_forward=256)
SWEEP = Path(__file__).parent.parent / "sweep.py"
TRAININGS = {
    "mlp": METHODS["mlp"].schedule,
    "msp": {**METHODS["msp"].schedule, "batch_size": 32, "max_epochs": 8},
}


def _grid(setup: Setup) -> dict[str, list[float]]:
    search = Search(learning_rate=[1e-3], dropout=[0.1]) if setup.tiny else Search()
    return search.model_dump(include={"learning_rate", "dropout"})


def _training(setup: Setup, method: str) -> dict[str, int]:
    return {**TRAININGS[method], **({"max_epochs": 1} if setup.tiny else {})}


def _trial(config: dict[str, Any], method: str, data: usual.Cached) -> dict[str, float]:
    import torch

    torch.set_num_threads(1)
    run = usual.Run(**config)
    fit = usual.mlp if method == "mlp" else usual.msp
    return fit(data, run, tested=run.seed != FIRST_SEARCH_SEED)._asdict()


def stock(setup: Setup, folder: str, task: Splits) -> list[float]:
    """A Tuner for each grid and one for its replicates. Returns each seed's mean test accuracy."""
    scores = []
    with (
        terminal.chatter_to(setup.scratch / "stock.log"),
        ray_runtime.local(ray_runtime.local_workers(1)),
    ):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.logger import JsonLoggerCallback

        def fit(trial: Any, space: dict[str, Any]) -> Any:
            tracker = MLflowLoggerCallback(
                f"sqlite:///{setup.scratch}/stock.db", experiment_name="x"
            )
            callbacks = [tracker, JsonLoggerCallback()]
            return tune.Tuner(
                trial,
                param_space=space,
                tune_config=tune.TuneConfig(mode="max", metric="validation", reuse_actors=True),
                run_config=tune.RunConfig(
                    storage_path=str(setup.scratch), callbacks=callbacks, verbose=0
                ),
            ).fit()

        data = usual.Cached(folder, task, setup.precision)
        grid = {name: tune.grid_search(values) for name, values in _grid(setup).items()}
        for method in TRAININGS:
            trial = tune.with_parameters(_trial, method=method, data=data)
            fixed = _training(setup, method) | {"precision": setup.precision}
            best = fit(trial, grid | fixed | {"seed": FIRST_SEARCH_SEED}).get_best_result()
            replicates = fit(trial, best.config | {"seed": tune.grid_search(list(setup.seeds))})
            scores.append([run.metrics["test"] for run in replicates])
    return [sum(each) / len(each) for each in zip(*scores, strict=True)]


def swept(setup: Setup, flags: Sequence[object]) -> list[float]:
    """Run the command in a new folder. Returns each seed's mean test accuracy over the probes."""
    out = tempfile.mkdtemp(dir=setup.scratch)
    command = [sys.executable, SWEEP, *flags, "--out", out, "--set", f"precision={setup.precision}"]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    results = tables.results(out=out).query("model != 'majority'")
    return list(results.groupby("seed").test_accuracy.mean())


def run(setup: Setup) -> None:
    model = material.transformer(setup, "space", SHAPE, words=4000)
    task = material.task(setup, "trec", 960, 200, None)
    space = {
        "corpus": None,
        "models": [{"name": "model", "path": model.path}],
        "tasks": [
            {"name": "trec-sample", "file": str(material.saved(task, setup.scratch / "t.jsonl"))}
        ],
        "methods": [{"name": method, "probe": _training(setup, method)} for method in TRAININGS],
        "representations": ["states"],
        "search": _grid(setup) | {"prune": "auto"},
        "seeds": len(setup.seeds),
        "metric": "accuracy",
        "probe": {"standardize": False},  # as the baseline
    }
    (file := setup.scratch / "space.yaml").write_text(json.dumps(space))
    timings = [
        timed("stock Tune", partial(stock, setup, model.path, task)),
        timed("ours", partial(swept, setup, ["--space", file])),
    ]
    show("A space of mlp and msp, start-up included", "test accuracy", timings, setup.precision)
