"""What can be known of the CUDA path without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tiny
import torch
from training.second_device import DEVICE, SecondDevice
from transformers.integrations import hub_kernels

from trainables import worker
from trainables.doctor import samples, trial
from trainables.jobs import Pretrained, Score
from trainables.models import likelihood, lstm
from trainables.models.budgets import STACKS_DECODERS
from trainables.models.text.perturbations import untrained
from trainables.probes import inputs
from trainables.probes.methods import MSP
from trainables.probes.msp import decoder
from trainables.probes.msp.decoder import DecoderProbe
from trainables.stages import score
from trainables.store import features
from trainables.training import gpu


def on_the_second_device(family, *, stacked=True):
    """The faults of every stage, on the paths that a GPU takes."""
    mode = SecondDevice()

    def run(bundle):
        with pytest.MonkeyPatch.context() as patch, mode:
            patch.setitem(STACKS_DECODERS, "cpu", stacked)
            patch.setattr(lstm, "read_padded", lstm.read_packed)
            worker.run(bundle)

    findings = list(trial.compare(str(DEVICE), ["fp32"], [family], run))
    assert mode.calls > 1000
    return {finding.stage: finding.fault for finding in findings if finding.fault}


@pytest.mark.slow
@pytest.mark.parametrize("family", samples.TINY)
def test_every_stage_runs_on_a_second_device_and_agrees_with_the_cpu(family):
    assert on_the_second_device(family) == {}


@pytest.mark.slow
def test_so_does_a_decoder_probe_that_trains_alone():
    assert on_the_second_device("llama", stacked=False) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "mistake", "stages"),
    [
        (likelihood, "sent", lambda tensor, _: tensor, {"fine-tune", "score"}),
        (inputs, "sent", lambda tensor, _: tensor, {"mlp", "prompt", "msp"}),
        (decoder, "additive", lambda mask, _: torch.zeros(mask.shape), {"prompt", "msp"}),
    ],
)
def test_a_tensor_left_on_the_cpu_is_caught(monkeypatch, module, name, mistake, stages):
    real = getattr(module, name)

    def planted(*arguments):
        is_second = os.environ["ACCELERATE_TORCH_DEVICE"] == str(DEVICE)
        return (mistake if is_second else real)(*arguments)

    monkeypatch.setattr(module, name, planted)
    faults = on_the_second_device("bart")
    assert faults.keys() == stages
    assert all("two devices" in fault for fault in faults.values())


def test_a_device_that_computes_wrongly_is_caught():
    def skewed(bundle):
        real = torch.nn.functional.linear
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                torch.nn.functional, "linear", lambda *a: real(*a) + 0.5 * real(*a).sign()
            )
            worker.run(bundle)

    faults = [found.fault for found in trial.compare("cpu", ["fp32"], ["bert"], skewed)]
    assert all("differ from the CPU's" in fault for fault in faults)
    assert len(faults) == 4


@pytest.mark.slow
def test_so_is_one_that_learns_nothing():
    def idle(bundle):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.optim.Adam, "step", lambda _: None)
            worker.run(bundle)

    failed = {
        found.stage for found in trial.compare("cpu", ["bf16"], ["bart"], idle) if found.fault
    }
    assert failed == {"fine-tune", "mlp", "prompt", "msp"}


@pytest.mark.slow
@pytest.mark.isolated
def test_the_doctor_needs_no_network_no_ray_and_no_mlflow(tmp_path):
    without = "import sys; sys.modules.update(ray=None, mlflow=None); sys.argv[1:] = ['doctor']"
    command = [sys.executable, "-c", f"{without}; from sweeper.cli import main; main()"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(word in done.stdout for word in (*samples.TINY, "Everything agrees", "mdl", "lora"))


def failing(error):
    def fail():
        raise error

    return fail


@pytest.fixture
def card(monkeypatch):
    """torch's answers on a machine with a V100."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    answers = {"device_count": 1, "init": None, "get_device_name": "Tesla V100"}
    answers |= {"get_device_capability": (7, 0), "get_arch_list": ["sm_75", "sm_90"]}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)


@pytest.mark.parametrize("inline", [True, False])
def test_a_driver_that_is_too_old_stops_the_sweep(card, monkeypatch, tmp_path, inline):
    from spaces import space

    import sweeper

    too_old = RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")
    monkeypatch.setattr(torch.cuda, "init", failing(too_old))
    with pytest.raises(Exception, match=r"CUDA 13\.0.*too old.*CUDA_VISIBLE_DEVICES"):
        sweeper.sweep(space(tmp_path), out=tmp_path / "out", inline=inline)
    assert not (tmp_path / "out/store/finetune").exists()
    assert "too old" in trial.examine().fault


def test_a_card_without_kernels_is_named(card, monkeypatch):
    monkeypatch.setattr(gpu, "_launch", failing(RuntimeError("CUDA error: no kernel image\nmore")))
    assert (
        "Tesla V100 (sm_70) (CUDA error: no kernel image). It has kernels for sm_75" in gpu.fault()
    )


def test_a_card_that_is_only_full_is_no_fault(card, monkeypatch):
    monkeypatch.setattr(gpu, "_launch", failing(RuntimeError("CUDA error: out of memory")))
    assert gpu.fault() == ""


def test_a_card_beside_a_torch_without_cuda_is_no_reason_to_use_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(gpu, "FIRST_CARD", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "built without CUDA" in trial.examine().fault
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.count() == 0


def test_a_job_has_neither_kernels_of_the_hub_nor_cudnns_attention(monkeypatch, tmp_path):
    def settings():
        return torch.backends.cuda.cudnn_sdp_enabled(), hub_kernels._kernels_enabled()

    seen = []
    monkeypatch.setattr(score, "run", lambda *_: seen.append(settings()))
    job = Score(model=Pretrained(identity="a", path="a"), test="")
    worker.run(worker.Bundle((job,), str(tmp_path)))
    assert (seen, settings()) == ([(False, False)], (True, True))


@pytest.mark.parametrize("family", tiny.TRANSFORMERS)
def test_no_network_would_swap_its_kernels_in_training(load, family):
    model = load(family)
    whole = [model.network, untrained(model).network, DecoderProbe(model, ["a"], MSP, 0.1)]
    assert not any(getattr(part, "use_kernels", False) for each in whole for part in each.modules())


def test_no_recurrence_runs_under_cudas_autocast(load, monkeypatch):
    network, seen = load("rnn-attn").network, []
    monkeypatch.setattr(lstm, "read_padded", lstm.read_packed)
    for part in (network.encoder, network.decoder, network.output):
        part.register_forward_hook(lambda *_: seen.append(torch.is_autocast_enabled("cuda")))
    ids = torch.ones(1, 3, dtype=torch.long)
    torch.set_autocast_enabled("cuda", True)
    try:
        network(ids, ids, ids)
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [False, False, True]


def test_features_larger_than_the_memory_open(tmp_path):
    rows = 4 * (psutil.virtual_memory().total + psutil.swap_memory().total) // 4096
    sparse = np.lib.format.open_memmap(tmp_path / features.VALUES, "w+", np.float32, (rows, 1024))
    sparse[-1] = 7
    np.save(tmp_path / features.SPANS, [[rows - 1, 0, 1, 0]])
    states, _ = features.Encoded.whole(tmp_path).tokens(torch.device("cpu")).batch(np.arange(1))
    (tmp_path / features.VALUES).unlink()
    assert states.unique().tolist() == [7]
