"""The measured peak memory of jobs on five families of models, beside the plan's estimate."""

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
from trainables.models.checkpoint.networks import LOADERS, settings_of
from trainables.models.families import family_of

WIDE = {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 8}
FAMILIES: dict[str, dict[str, Any]] = {  # by `model_type`
    "llama": WIDE | {"intermediate_size": 4096, "num_hidden_layers": 8},
    "mixtral": WIDE | {"intermediate_size": 2048, "num_hidden_layers": 3},
    "granitemoehybrid": WIDE
    | {"num_hidden_layers": 8, "layer_types": ["mamba", "mamba", "mamba", "attention"] * 2}
    | {"num_local_experts": 0, "shared_intermediate_size": 2048, "mamba_n_heads": 32}
    | {"mamba_d_state": 16, "mamba_chunk_size": 64},
    "t5": {"d_model": 768, "d_ff": 3072, "num_layers": 6, "num_heads": 12},
    "bert": {},
}
TINY = {"llama": {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 3}}
ONE_POINT = {"learning_rate": 1e-4, "dropout": 0.1}


def run(setup: Setup) -> None:
    """Each job runs in a process of its own. Only the first family is also scored and trained."""
    memory.FEWEST_WEIGHTS = 0
    for number, (kind, sizes) in enumerate((TINY if setup.tiny else FAMILIES).items()):
        weights = _save(kind, sizes, folder := setup.scratch / f"large-{kind}", setup.tiny)
        print(f"{kind}, with {weights / 1e6:.0f} million random weights")
        plan = _plan(setup, {"name": "frozen", "path": str(folder)}, is_trained=number == 0)
        estimates = memory.highest(memory.needs(plan, lambda _: False))
        while estimates:
            wanted = [job for job, _ in plan.wanted() if kind_of(job) in estimates]
            name = kind_of(wanted[0])
            jobs = [job for job in wanted if kind_of(job) == name][
                : None if name == "encode" else 1
            ]
            peak = _apart(_peak_of, worker.Bundle(tuple(jobs), plan.results.store.uri))
            plan.results.ran(jobs, "")
            figures = f"{peak / 1e9:.2f} GB at its peak, and {estimates.pop(name) / 1e9:.2f}"
            print(f"  {memory.NAMES[name]}: {figures} estimated", flush=True)


def _plan(setup: Setup, model: dict[str, Any], *, is_trained: bool) -> Plan:
    adapted = model | {
        "name": "adapted",
        "finetune": {"lora": {}, "epochs": 1, "search": ONE_POINT},
    }
    corpus = {"name": "synthetic", "limit": {"train": 12, "validation": 2, "test": 8}}
    space = {
        "models": [model, adapted] if is_trained else [model],
        "corpus": corpus if is_trained else None,
        "tasks": [{"name": "synthetic-topic", "limit": {"train": 64, "validation": 4, "test": 4}}],
        "methods": ["msp" if is_trained else "linear"],
        "representations": ["states"],
        "probe": {"decoder_layers": 2, "max_epochs": 1},
        "search": ONE_POINT,
        "precision": setup.precision,
    }
    asked = SweepInputs(name="large-model", space=space_file.from_mapping(space))
    store = setup.new_store()
    data = check.DataFolder(setup.data, None)
    return Plan(check.resolve(asked, data, store, Pins(setup.scratch), bool), JobResults(store))


def _save(kind: str, sizes: dict[str, Any], folder: Path, tiny: bool) -> int:
    words = 100 if tiny else 32_000
    tokenizer = scratch.learn_vocabulary([" ".join(f"w{n}" for n in range(words))] * 2, words)
    ends = dict.fromkeys(("eos_token_id", "decoder_start_token_id"), tokenizer.eos_token_id)
    config = hf.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **ends, **sizes)
    tokenizer.sep_token = tokenizer.eos_token
    torch.manual_seed(0)
    network = LOADERS[family_of(settings_of(config)).kind].from_config(config)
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
