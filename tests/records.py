"""Builds the Outcome records that the summary's tests feed it."""

import io
import random
from itertools import product

from rich.console import Console

from sweeper.report.analysis import Analysis
from sweeper.report.tables.terminal import render
from sweeper.report.text.findings import questions
from sweeper.results.outcome import (
    CellOutcome,
    DataOutcome,
    Fit,
    ModelOutcome,
    Outcome,
    Replicate,
    Trial,
)
from sweeper.space.coordinates import Coordinates, Point

POINT = Point(1e-3, 0.2)
LABELS = ["a", "b"] * 50


def data(name="trec", labels=LABELS, **changes):
    fields = {
        "digest": f"digest of {name}",
        "counts": {"train": 900, "validation": 100, "test": len(labels)},
        "built_in": True,
        "synthetic": False,
        "partial": False,
        "limited": False,
        "test_in_train": 0,
        "unseen_labels": 0,
        "majority": 50.0,
    }
    fields |= changes
    seen = [n < fields["test_in_train"] for n in range(len(labels))]
    return DataOutcome(name=name, test_labels=lambda: labels, test_seen=lambda: seen, **fields)


def fit(perplexity, **changes):
    fields = {
        "corpus": "dailydialog",
        "perplexity_unseen": perplexity + 1,
        "bits_per_byte": perplexity / 10,
        "unknown_share": 0.0,
        "tokenizer": "words",
        "loses_case": False,
    }
    return Fit(perplexity=perplexity, **fields | changes)


def model(name="m", perplexity=20.0, dialog_training="ordered", model_seed=0, **changes):
    fields = {
        "group": "scratch",
        "source": f"source of {name}",
        "as_published": False,
        "fit": fit(perplexity) if perplexity else None,
        "chosen": f"{name}/{dialog_training}/{model_seed}",
    }
    return ModelOutcome(
        name=name, dialog_training=dialog_training, model_seed=model_seed, **fields | changes
    )


def trial(point=POINT, val_accuracy=70.0, **changes):
    fields = {"key": str(point), "seed": 0, "seconds": 1.0, "max_epochs": 20, "best_epoch": 3}
    return Trial(point=point, val_accuracy=val_accuracy, **fields | changes)


def replicate(accuracy, seed=1, labels=LABELS, **changes):
    """Right on the first `accuracy` percent of the examples; None is a diverged run."""
    right = round((accuracy or 0) * len(labels) / 100)
    fields = {
        "key": f"replicate {seed}",
        "point": POINT,
        "model_seed": 0,
        "seconds": 1.0,
        "max_epochs": 20,
        "diverged": accuracy is None,
        "best_epoch": None if accuracy is None else 3,
        "val_accuracy": accuracy,
        "predictions": lambda: [*labels[:right], *(_other(x, labels) for x in labels[right:])],
    }
    return Replicate(seed=seed, test_accuracy=accuracy, **fields | changes)


def _other(label, labels):
    return next(other for other in labels if other != label)


def cell(accuracies=(70, 72, 74), labels=LABELS, **changes):
    """Takes coordinates and the fields of a CellOutcome alike."""
    default = Coordinates("m", "ordered", "trec", "mlp", "states", "none")
    at = default._replace(**{k: changes.pop(k) for k in Coordinates._fields if k in changes})
    runs = [replicate(accuracy, seed, labels) for seed, accuracy in enumerate(accuracies, 1)]
    fields = {"key": "/".join(at), "state": "complete", "winner": POINT, "replicates": runs}
    return CellOutcome(coordinates=at, **fields | changes)


def outcome(cells, **changes):
    """Models and tasks that are not given are made up from the cells."""
    places = [cell.coordinates for cell in cells]
    trained = dict.fromkeys(at[:2] for at in places if at.method != "majority")
    fields = {
        "name": "trial",
        "space": {"seeds": 5},
        "limit": None,
        "overrides": (),
        "models": [model(name, 20.0, training) for name, training in trained],
        "tasks": [data(task) for task in dict.fromkeys(at.task for at in places)],
        "corpora": [data("dailydialog", majority=None)],
        "environment": {"torch": "2.13.0"},
        "seconds": 90.0,
    }
    return Outcome(cells=cells, **fields | changes)


def line_up(perplexities, accuracies, names="abcdefghijkl", task="trec", **changes):
    """One model per perplexity, each with one cell."""
    models = [model(name, p) for name, p in zip(names, perplexities, strict=False)]
    cells = [cell([a], model=name, task=task) for name, a in zip(names, accuracies, strict=False)]
    return outcome(cells, **{"models": models} | changes)


def printed(sweep, width=100):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(render(Analysis(sweep)))
    return console.file.getvalue()


def findings(analysis):
    return [answer for own in questions(analysis).values() for answer in own]


CLASSES = ["book flight", "book hotel", "greet", "complain", "thank", "cancel"]
GRID = [Point(*point) for point in product((1e-4, 3e-4, 1e-3), (0.1, 0.3, 0.5))]


def full_sweep(
    models,
    tasks,
    methods=("mlp", "prompt", "msp"),
    examples=200,
    *,
    kinds=("embeddings", "states"),
    classes=CLASSES,
    grid=GRID,
    epochs=8,
):
    """A noisy sweep with searches, curves, predictions and texts; `models` are ModelOutcomes."""
    rng = random.Random(0)
    labels = rng.choices(classes, k=examples)
    turns = [
        ("Can I help you? " * 8, f"Example {n}: {'I would like to. ' * 12}")
        for n in range(examples)
    ]

    def curve(top):
        losses = [0.3 + 1.5 / epoch for epoch in range(1, epochs + 1)]
        return [
            {"train_loss": x - 0.2, "val_loss": x, "val_accuracy": top - 9 * x + rng.random()}
            for x in losses
        ]

    def run(skill, seed, winner):
        guesses = [x if rng.random() < skill else rng.choice(classes) for x in labels]
        accuracy = 100 * sum(map(str.__eq__, guesses, labels)) / examples
        fields = {"point": winner, "curve": curve(accuracy), "predictions": lambda: guesses}
        return replicate(accuracy, seed, **fields)

    cells = []
    for m, task, method, kind in product(models, tasks, methods, kinds):
        skill = 0.8 - m.fit.perplexity / 150 + 0.08 * (kind == "states") + rng.gauss(0, 0.03)
        search = [trial(point, 100 * skill + rng.gauss(0, 3)) for point in grid]
        winner = max(search, key=lambda t: t.val_accuracy).point
        where = {"model": m.name, "dialog_training": m.dialog_training, "task": task}
        found = {"search": search, "winner": winner, "settings": {"batch_size": 128, "patience": 3}}
        runs = [run(skill, seed, winner) for seed in range(1, 6)]
        cells.append(cell(method=method, representation=kind, replicates=runs, **where, **found))
    tasks = [data(task, labels, majority=19.0, test_turns=lambda: turns) for task in tasks]
    return outcome(cells, models=models, tasks=tasks, command="sweeper --space trial")


SEVEN = ["trec", "dnli", "multiwoz", "sgd", "snips", "scenariosa-turns", "topic"]


def lis_table(models=3, **changes):
    """42 cells for each model, as `msp` has."""
    names = [
        "transformer",
        "blenderbot-small",
        "dialogpt-small",
        *map("model-{}".format, range(99)),
    ]
    trained = [model(name, 30 - n % 10 * 2) for n, name in enumerate(names[:models])]
    return full_sweep(trained, SEVEN, **changes)
