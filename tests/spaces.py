"""Small spaces and data files for the tests."""

import csv
import json
import random

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from trainables.data.files.new_rows import TaskReading, read_new_rows

MODEL = {
    "name": "tiny",
    "scratch": {
        "architecture": "transformer",
        "layers": 1,
        "width": 8,
        "heads": 1,
        "feed_forward": 8,
    },
    "finetune": {"epochs": 2, "search": {"learning_rate": 1e-2}},
}
SMALL = {
    "corpus": {"name": "synthetic", "limit": 20},
    "models": [MODEL],
    "tasks": [{"name": "synthetic-intent", "limit": 60}],
    "methods": ["mlp"],
    "representations": ["embeddings"],
    "search": {"learning_rate": [1e-3, 1e-2], "dropout": 0.1},
    "probe": {"max_epochs": 5},
    "seeds": 2,
    "precision": "fp32",
}


def space(folder, name="small", **changes):
    """JSON is YAML too."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.yaml"
    file.write_text(json.dumps(SMALL | changes))
    return file


def task_file(file, labels=("yes", "no"), scramble_test=False):
    """The verb gives the label away, most of the time."""
    draw = random.Random(0)
    rows = []
    for split, count in (("train", 60), ("validation", 20), ("test", 20)):
        for n in range(count):
            label = n % len(labels)
            verb = ("book", "cancel", "change", "check")[label if draw.random() < 0.8 else 0]
            label = (label + (scramble_test and split == "test")) % len(labels)
            rows.append([f"please {verb} it {split} {n}", labels[label], split])
    with file.open("w", newline="", encoding="utf-8") as output:
        csv.writer(output).writerows([["text", "label", "split"], *rows])
    return file


def table(plan):
    from inline import collect

    return frames.results(Analysis(collect(plan)))


def read_dialogs(path, context=None):
    """Each row's dialog, as a probe reads it that was trained on whole dialogs."""
    task = TaskReading({}, "utf-8", None, has_history=True, has_roles=True)
    parts = read_new_rows(path, task, {}, "utf-8", context, note=lambda _: None)
    return [dialog for part in parts for dialog in part.values()]
