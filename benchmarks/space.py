"""A whole space on all cores: stock Tune around the baselines, against the sweep."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import material, usual
from benchmarks.measure import Setup, show, timed
from sweeper import tables
from sweeper.commands import terminal
from sweeper.execution import ray_runtime
from trainables.data.records import Splits
from trainables.models.shapes import Shape

SHAPE = Shape(architecture="transformer", layers=2, width=64, heads=2, feed_forward=256)
SWEEP = Path(__file__).parent.parent / "sweep.py"
BATCH = 32


def _settings(setup: Setup) -> dict[str, Any]:
    if setup.tiny:
        grid = {"learning_rate": [1e-3], "dropout": [0.1]}
        return {"task": "synthetic-topic", "grid": grid, "seeds": 1, "mlp": 2, "msp": 1}
    grid = {"learning_rate": [3e-4, 1e-3, 3e-3], "dropout": [0.1, 0.2, 0.3]}
    return {"task": "sgd", "grid": grid, "seeds": 5, "mlp": 60, "msp": 5}


def _trial(config: dict[str, Any], method: str, folder: str, data: Any, epochs: int) -> Any:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(seed := config.get("seed", 1000))
    point = config["learning_rate"], config["dropout"]
    if method == "mlp":
        return {"accuracy": usual.skorch_probe(*data, *point, epochs)}
    return {"accuracy": usual.msp(folder, data, *point, epochs, BATCH, seed)}


def stock(setup: Setup, folder: str, task: Splits) -> float:
    """A Tuner per search and one for its replicates. Returns their mean validation accuracy."""
    settings, means = _settings(setup), []
    with (
        terminal.chatter_to(setup.scratch / "stock.log"),
        ray_runtime.local(ray_runtime.local_workers(1)),
    ):
        import optuna
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.logger import JsonLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        def fit(trial: Any, space: dict[str, Any], **options: Any) -> Any:
            tracker = MLflowLoggerCallback(
                f"sqlite:///{setup.scratch}/stock.db", experiment_name="x"
            )
            callbacks = [tracker, JsonLoggerCallback()]
            return tune.Tuner(
                trial,
                param_space=space,
                tune_config=tune.TuneConfig(
                    mode="max", metric="accuracy", reuse_actors=True, **options
                ),
                run_config=tune.RunConfig(
                    storage_path=str(setup.scratch), callbacks=callbacks, verbose=0
                ),
            ).fit()

        frozen, grid = usual.Frozen(folder, task), settings["grid"]
        inputs = {"mlp": (frozen.pooled("train"), frozen.pooled("validation")), "msp": task}
        for method, data in inputs.items():
            trial = tune.with_parameters(
                _trial, method=method, folder=folder, data=data, epochs=settings[method]
            )
            # TPE is the default and may draw a point twice, which costs the same as a new one.
            search = OptunaSearch(sampler=optuna.samplers.TPESampler(seed=0))
            points = len(grid["learning_rate"]) * len(grid["dropout"])
            space = {name: tune.choice(values) for name, values in grid.items()}
            at_once = {"max_concurrent_trials": ray_runtime.local_workers(1)}
            best = fit(
                trial, space, search_alg=search, num_samples=points, **at_once
            ).get_best_result()
            seeds = {"seed": tune.grid_search(list(range(settings["seeds"])))}
            means.append(fmean(run.metrics["accuracy"] for run in fit(trial, best.config | seeds)))
    return fmean(means)


def ours(setup: Setup, folder: str, task: Splits, name: str, flags: Sequence[str]) -> float:
    settings = _settings(setup)
    epochs = {m: {"max_epochs": settings[m], "patience": settings[m]} for m in ("mlp", "msp")}
    space = {
        "corpus": None,
        "models": [{"name": "model", "path": folder, "batch_size": BATCH}],
        "tasks": [{"name": settings["task"], "limit": {s: len(part) for s, part in task.items()}}],
        "methods": [{"name": method, "probe": probe} for method, probe in epochs.items()],
        "representations": ["states"],
        "search": settings["grid"],
        "seeds": settings["seeds"],
    }
    file, out = setup.scratch / f"{name}.yaml", setup.scratch / name
    file.write_text(json.dumps(space))
    command = [sys.executable, SWEEP, "--space", file, "--out", out, "--data-dir", setup.data]
    subprocess.run([*map(str, command), *flags], check=True, stdout=subprocess.DEVNULL)
    return tables.results(out=out).val_accuracy.mean()


def run(setup: Setup) -> None:
    model = material.transformer(setup, "space", SHAPE, words=4000)
    task = material.task(setup, "sgd", 800, 200)
    variants = {"ours": []}
    if not setup.tiny:
        variants |= {"ours, halving": ["--set", "search.prune=halving"]}
        variants |= {"ours, one worker": ["--workers", "1"]}
    timings = [timed("stock Tune", partial(stock, setup, model.path, task))]
    for number, (name, flags) in enumerate(variants.items()):
        timings.append(timed(name, partial(ours, setup, model.path, task, f"ours{number}", flags)))
    show("A space of mlp and msp, start-up included", "accuracy", timings)
