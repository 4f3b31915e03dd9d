"""Models and datasets of the Hub, in huggingface_hub's default cache, and with the Hub gone."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import tiny
from loopback_hub import publish, serving

pytestmark = [pytest.mark.isolated, pytest.mark.slow]

SHORT, LONG = "a" * 40, "b" * 64
QUICK = {
    "corpus": None,
    "methods": ["mlp"],
    "representations": ["states"],
    "search": {"learning_rate": 0.01, "dropout": 0.1},
    "probe": {"max_epochs": 2},
    "seeds": 1,
}
# The libraries read their settings when they are imported, so the questions need a new process.
ASK = """
import json, sys
import sweeper

for question in json.loads(sys.argv[1]):
    result = sweeper.sweep(**question, inline=True)
    assert result.complete, result.summary
assert result.predict(["please book it"], model="m")[0] in ("book", "cancel")
"""


def ask(server, folder, *questions):
    command = [sys.executable, "-c", ASK, json.dumps(questions)]
    done = subprocess.run(command, cwd=folder, env=server.environment, capture_output=True)
    assert (done.returncode, (done.stdout + done.stderr).decode()) == (0, "")


def examples(about):
    labels = ["book", "cancel"] * 20
    texts = [f"please {label} {about} {number}" for number, label in enumerate(labels)]
    return pd.DataFrame({"text": texts, "label": labels})


def test_what_was_downloaded_runs_and_then_answers_questions_without_the_hub(tmp_path):
    hub, model = tmp_path / "hub", tiny.save("llama", tmp_path / "model")
    publish(model, hub / "org/m", SHORT)
    publish(tiny.save("llama", tmp_path / "base", seed=1), hub / "org/base", LONG)
    tiny.save_adapter(tmp_path / "base", adapter := tmp_path / "adapter")
    tiny.edit_json(adapter / "adapter_config.json", base_model_name_or_path="org/base")
    publish(adapter, hub / "org/adapter", LONG)
    shutil.copytree(model, tmp_path / "words", ignore=shutil.ignore_patterns("model*", "config*"))
    publish(tmp_path / "words", hub / "org/words", LONG)
    (tmp_path / "rows").mkdir()
    examples("the taxi").to_parquet(tmp_path / "rows/train.parquet")
    publish(tmp_path / "rows", hub / "org/rows", LONG)
    for about in ("flights", "hotels"):
        examples(about).to_csv(tmp_path / f"{about}.csv", index=False)

    def question(task):
        return {"model": "org/m", "task": task, "out": "first", "set": QUICK}

    def of_parts(out):
        models = [{"name": "m", "path": "org/adapter", "tokenizer": "org/words"}]
        tasks = [{"name": "rows", "dataset": "org/rows"}]
        return {"space": QUICK | {"models": models, "tasks": tasks}, "out": out}

    with serving(hub) as server:
        ask(server, tmp_path, question("flights.csv"), of_parts("first"))
    weights = tmp_path / f"cache/hub/models--org--m/snapshots/{SHORT}/model.safetensors"
    assert weights.resolve().parents[1] == tmp_path / "cache/hub/blobs"
    assert not [path for path in server.requests if "telemetry" in path]

    ask(server, tmp_path, question("hotels.csv"), of_parts("other"))


def test_a_cache_without_xet_needs_no_hub_either(tmp_path):
    publish(tiny.save("llama", tmp_path / "model"), tmp_path / "hub/org/m", SHORT)
    examples("flights").to_csv(tmp_path / "flights.csv", index=False)
    question = {"model": "org/m", "task": "flights.csv", "set": QUICK}
    with serving(tmp_path / "hub") as server:
        server.environment["HF_HUB_DISABLE_XET"] = "1"
        ask(server, tmp_path, question | {"out": "first"})
    ask(server, tmp_path, question | {"out": "other"})
