"""The measured peak memory of each kind of job on a large model, beside the plan's estimate."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.measure import Setup
from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan import memory
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.run.resources import kind_of
from sweeper.space import space_file
from trainables import worker
from trainables.models import scratch

TWO_BILLION = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 30}
TINY = {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 3}
ONE_POINT = {"learning_rate": 1e-4, "dropout": 0.1}


def run(setup: Setup) -> None:
    """Each job runs in a process of its own, for two steps or more if it trains."""
    folder = setup.scratch / "large-model"
    weights = _apart(_save, folder, setup.tiny)
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    print(f"A Llama with {weights / 1e9:.2f} billion random weights, {size / 1e9:.2f} GB in bf16")

    model = {"name": "frozen", "path": str(folder), "dtype": "bf16"}
    training = {"lora": {}, "epochs": 1, "search": ONE_POINT}
    plan = _plan(setup, [model, model | {"name": "adapted", "finetune": training}])
    estimates = memory.highest(memory.needs(plan, lambda _: False))
    while estimates:
        job = next(job for job, _ in plan.wanted() if kind_of(job) in estimates)
        peak = _apart(_peak_of, worker.Bundle((job,), plan.results.store.uri))
        plan.results.ran([job], "")
        name, estimate = memory.NAMES[kind_of(job)], estimates.pop(kind_of(job))
        print(f"  {name}: {peak / 1e9:.2f} GB at its peak, and {estimate / 1e9:.2f} estimated")


def _plan(setup: Setup, models: list[dict[str, Any]]) -> Plan:
    space = {
        "models": models,
        "corpus": {"name": "synthetic", "limit": {"train": 16, "validation": 2, "test": 8}},
        "tasks": [{"name": "synthetic-topic", "limit": {"train": 64, "validation": 4, "test": 4}}],
        "methods": ["msp"],
        "representations": ["states"],
        "probe": {"decoder_layers": 2, "max_epochs": 1},
        "search": ONE_POINT,
        "precision": "bf16",
    }
    asked = SweepInputs(name="large-model", space=space_file.from_mapping(space))
    store = setup.new_store()
    data = check.DataFolder(setup.data, None)
    return Plan(check.resolve(asked, data, store, Pins(setup.scratch), bool), JobResults(store))


def _save(folder: Path, tiny: bool) -> int:
    hf.logging.disable_progress_bar()
    words = 100 if tiny else 128_000
    tokenizer = scratch.learn_vocabulary([" ".join(f"w{n}" for n in range(words))] * 2, words)
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer),
        num_key_value_heads=8,
        tie_word_embeddings=True,
        **TINY if tiny else TWO_BILLION,
    )
    torch.manual_seed(0)
    network = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    return network.num_parameters()


def _peak_of(bundle: worker.Bundle) -> int:
    """The highest resident memory in bytes, mapped files included, as Linux records it."""
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    worker.run(bundle)
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def _apart(function: Callable[..., int], *arguments: Any) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
