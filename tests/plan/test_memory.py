"""A plan for a model that is too large, made from nothing but its configuration."""

import re
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers as hf
from inline import plan_of
from spaces import space

import sweeper
from sweeper.display import plan_text
from sweeper.errors import BadInput
from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan import memory
from sweeper.plan.forecast import Forecast
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.run import backends
from sweeper.run.backends import LocalRay
from sweeper.space import space_file
from sweeper.space.schema import Resources
from trainables import footprint
from trainables.models.shapes import Lora
from trainables.store.entries import Store
from trainables.training import gpu

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_8B |= {"num_key_value_heads": 8, "vocab_size": 128256, "dtype": "bfloat16"}


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    """On a machine of 24 GB."""
    hf.LlamaConfig(architectures=["LlamaForCausalLM"], **LLAMA_8B).save_pretrained(tmp_path / "8b")
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=24e9, available=24e9)
    )

    def run(*overrides, dry_run=True, **model):
        file = space(tmp_path, models=[{"name": "m", "path": "8b", **model}], methods=["msp"])
        options = {"inline": True, "dry_run": dry_run, "out": tmp_path / "out"}
        return sweeper.sweep(file, set=overrides, **options)

    return run


def test_what_cannot_fit_is_refused_with_remedies_that_fit(dry_run):
    with pytest.raises(BadInput) as caught:
        dry_run(finetune={})
    said = str(caught.value)
    assert re.search(r"about 1\d\d\.\d GB for fine-tuning, and there are 24.0 GB", said)
    remedies = sorted(set(re.findall(r"--set (\S+)", said)))
    assert remedies == ["models.m.finetune.lora.rank=16", "models.m.probe.decoder_layers=4"]
    with pytest.raises(BadInput, match=r"--set (models.m.dtype=bf16)"):
        dry_run(*remedies, finetune={})
    dry_run(*remedies, finetune={}, dtype="bf16")
    with pytest.raises(BadInput, match="decoder_layers=4"):
        dry_run(remedies[0], "models.m.probe.decoder_layers=6", finetune={}, dtype="bf16")


def test_a_stated_need_overrules_the_estimate(dry_run):
    dry_run("resources.decoder_probe.memory_gb=20", dtype="bf16")


def test_a_configuration_is_enough_for_a_dry_run_and_not_for_a_run(dry_run):
    fitting = {"dtype": "bf16", "probe": {"decoder_layers": 2}}
    dry_run(**fitting)
    with pytest.raises(BadInput, match="has no weights"):
        dry_run(dry_run=False, **fitting)


def test_the_plan_names_each_peak_and_large_jobs_do_not_run_side_by_side(
    checkpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "FEWEST_WEIGHTS", 0)
    file = space(tmp_path, models=[{"name": "m", "path": str(checkpoint("llama"))}])
    plan = plan_of(file, tmp_path / "out")
    text = "\n".join(plan_text.lines(plan, Forecast(plan, gpu=False).tallies(), 1, gpu=False))
    assert re.search(r"one job: about 0\.\d GB for scoring, 0\.\d GB for encoding", text)

    def side_by_side():
        backend = LocalRay(plan.inputs.space, 2, None)
        assert backend.make_room(plan) == []
        return backend.placement.room_for(backend.placement.requests["encode"])

    assert side_by_side() == 2
    monkeypatch.setattr(memory, "LIBRARIES", 0.6 * psutil.virtual_memory().total)
    assert side_by_side() == 1


@pytest.mark.parametrize("reads_values", [False, True])
def test_the_plan_says_when_it_could_not_count_a_batch(
    checkpoint, tmp_path, monkeypatch, reads_values
):
    monkeypatch.setattr(memory, "FEWEST_WEIGHTS", 0)
    memory.Footprint.count.cache_clear()
    file = space(tmp_path, models=[{"name": "m", "path": str(checkpoint("llama"))}])
    plan = plan_of(file, tmp_path / "out")

    def branch_on_a_value(_module, _given, output):
        if reads_values and isinstance(output, torch.Tensor):
            bool(output.sum() > 0)

    with torch.nn.modules.module.register_module_forward_hook(branch_on_a_value):
        text = "\n".join(plan_text.lines(plan, Forecast(plan, gpu=False).tallies(), 1, gpu=False))
    memory.Footprint.count.cache_clear()
    assert "memory of one job" in text
    assert ("`m` will need more" in text) == reads_values


def on_cards(tmp_path, monkeypatch, count, gb, model=None, **keys):
    """The backend and the plan of the 8B model on a machine with so many GPUs."""
    hf.LlamaConfig(architectures=["LlamaForCausalLM"], **LLAMA_8B).save_pretrained(tmp_path / "8b")
    hardware = {"bf16": True, "memory": 64e9, "gpu_memory": gb * 1e9, "disk": 1e12}
    monkeypatch.setattr(backends, "_hardware", lambda _: hardware)
    monkeypatch.setattr(gpu, "count", lambda: count)
    keys = {"models": [{"name": "m", "path": "8b", **(model or {})}], "precision": "auto"} | keys
    asked = SweepInputs(name="s", space=space_file.load(space(tmp_path, **keys)), dry_run=True)
    store, data = Store(str(tmp_path / "store")).open(), check.DataFolder(tmp_path, None)
    inputs = check.resolve(asked, data, store, Pins(tmp_path), lambda: True, lambda: count > 0)
    return LocalRay(inputs.space, 2, None), Plan(inputs, JobResults(store))


@pytest.mark.parametrize(
    ("cards", "keys", "dtype"),
    [
        (1, {}, "bf16"),
        (1, {"model": {"finetune": {"lora": {}}}}, "bf16"),
        (0, {}, "fp32"),
        (1, {"precision": "fp32"}, "fp32"),
        (1, {"model": {"finetune": {}}}, "fp32"),
        (1, {"model": {"dtype": "fp32"}}, "fp32"),
    ],
)
def test_a_frozen_model_keeps_its_type_on_a_gpu(tmp_path, monkeypatch, cards, keys, dtype):
    _, plan = on_cards(tmp_path, monkeypatch, cards, 24, **keys)
    model = plan.inputs.untrained(plan.subjects[0].spec)
    assert model.dtype == dtype
    assert (model.key == model.but(dtype="fp32").key) == (dtype == "fp32")


@pytest.mark.parametrize(
    ("cards", "gb", "resources", "gpus", "note"),
    [
        (4, 24, {}, 1, "^$"),
        (4, 12, {}, 2, "the 16.1 GB of m are spread over 2 GPUs"),
        (4, 12, {"encode": {"gpus": 4}}, 4, "over 4 GPUs"),
        (1, 12, {}, 1, r"so 6.9 GB in main memory are read again for each batch. That adds"),
    ],
)
def test_a_model_gets_the_gpus_that_it_needs_and_the_rest_is_offloaded(
    tmp_path, monkeypatch, cards, gb, resources, gpus, note
):
    backend, plan = on_cards(tmp_path, monkeypatch, cards, gb, resources=resources)
    assert backend.make_room(plan) == []
    assert [backend.placement.requests[kind].gpus for kind in ("encode", "score")] == [gpus] * 2
    assert re.search(note, " ".join(backend.spreading(plan)))


@pytest.mark.parametrize("asked", [{"finetune": {"gpus": 2}}, {"encode": {"gpus": 1.5}}])
def test_only_a_frozen_model_can_have_several_whole_gpus(asked):
    with pytest.raises(ValueError, match="can have more than one"):
        Resources(**asked)


def test_a_dialog_that_no_card_holds_is_refused(tmp_path, monkeypatch):
    backend, plan = on_cards(tmp_path, monkeypatch, 1, 8, {"positions": 2048})
    plan.subjects[0].spec = plan.subjects[0].spec.model_copy(update={"positions": 128_000})
    plan.cells[0].task.longest = 100_000
    [refusal] = backend.make_room(plan)
    assert re.search(r"for its longest dialog.*\n.*models.m.positions=", refusal)


@pytest.mark.parametrize("family", ["llama", "dialogpt", "mixtral", "mamba", "bart", "t5", "bert"])
def test_fake_tensors_count_what_real_ones_take(load, family):
    real, shape = load(family), (8, 100)
    with footprint.faked(real.network, torch.float32) as fake:
        counted = footprint.encoding(fake, "fp32", shape)
        assert footprint.bytes_of(fake.network) == footprint.bytes_of(real.network)
    assert counted == pytest.approx(footprint.encoding(real, "fp32", shape), rel=0.3)


@pytest.mark.parametrize("family", ["llama", "dialogpt", "bart", "t5"])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_every_kind_of_job_has_its_batch_counted(checkpoint, family, dtype):
    counted = memory.Footprint(checkpoint(family), False, 0, dtype, dtype, gpu=True)
    shape = (8, 100)
    whole, adapted = counted.fine_tuning(shape, None), counted.fine_tuning(shape, Lora(rank=1))
    probe = counted.decoder_probe(shape, 1, 2, trained=True)
    peaks = counted.encoding(100, 100), counted.scoring(shape), whole, adapted, probe
    assert all(peak.batch > 0 for peak in peaks)
    assert adapted.weights < whole.weights
