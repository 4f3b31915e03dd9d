"""A plan for a model that is too large, made from nothing but its configuration."""

import re
from types import SimpleNamespace

import psutil
import pytest
import transformers as hf
from inline import plan_of
from spaces import space

import sweeper
from sweeper.display import plan_text
from sweeper.errors import BadInput
from sweeper.plan import memory
from sweeper.plan.forecast import Forecast
from sweeper.run.backends import LocalRay

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_8B |= {"num_key_value_heads": 8, "vocab_size": 128256}


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    """On a machine of 24 GB."""
    hf.LlamaConfig(architectures=["LlamaForCausalLM"], **LLAMA_8B).save_pretrained(tmp_path / "8b")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=24 * 10**9))

    def run(*overrides, dry_run=True, **model):
        file = space(tmp_path, models=[{"name": "m", "path": "8b", **model}], methods=["msp"])
        options = {"inline": True, "dry_run": dry_run, "out": tmp_path / "out"}
        return sweeper.sweep(file, set=overrides, **options)

    return run


def test_what_cannot_fit_is_refused_with_remedies_that_fit(dry_run):
    with pytest.raises(BadInput) as caught:
        dry_run(finetune={})
    said = str(caught.value)
    assert re.search(r"about 3\d\.\d GB for encoding, and there are 24.0 GB", said)
    remedies = sorted(set(re.findall(r"--set (\S+)", said)))
    assert remedies == [
        "models.m.dtype=bf16",
        "models.m.finetune.lora.rank=16",
        "models.m.probe.decoder_layers=3",
    ]
    dry_run(*remedies, finetune={})
    with pytest.raises(BadInput, match="decoder_layers=3"):
        dry_run(*remedies[:2], "models.m.probe.decoder_layers=5", finetune={})


def test_a_stated_need_overrules_the_estimate(dry_run):
    dry_run("resources.decoder_probe.memory_gb=20", dtype="bf16")


def test_a_configuration_is_enough_for_a_dry_run_and_not_for_a_run(dry_run):
    fitting = {"dtype": "bf16", "probe": {"decoder_layers": 2}}
    dry_run(**fitting)
    with pytest.raises(BadInput, match="has no weights"):
        dry_run(dry_run=False, **fitting)


def test_the_plan_names_each_peak_and_large_jobs_do_not_run_side_by_side(checkpoint, tmp_path):
    file = space(tmp_path, models=[{"name": "m", "path": str(checkpoint("llama"))}])
    plan = plan_of(file, tmp_path / "out")
    text = "\n".join(plan_text.lines(plan, Forecast(plan, gpu=False).tallies(), 1, gpu=False))
    assert re.search(r"one job: about 0\.\d GB for scoring, 0\.\d GB for encoding", text)

    def side_by_side():
        backend = LocalRay(plan.inputs.space, 2, None)
        assert backend.make_room(plan) == []
        return backend.placement.room_for(backend.placement.requests["encode"])

    assert side_by_side() == 2
    counts = plan.inputs.checkpoints["m"].counts
    counts.weights = int(0.6 * psutil.virtual_memory().total / memory.BYTES["fp32"])
    assert side_by_side() == 1
