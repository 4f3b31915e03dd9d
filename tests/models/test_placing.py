"""A model that is spread over devices, or offloaded, gives the numbers of the whole model."""

import gc
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from training.second_device import DEVICE, SecondDevice

from trainables import footprint, hashes, machine
from trainables.data.records import dialog_of
from trainables.doctor import samples, trial
from trainables.jobs import Features, Pretrained, Question
from trainables.models import dialog_model, placing, replies
from trainables.stages import encode
from trainables.store.features import Encoded
from trainables.use import erasure

CPU = torch.device("cpu")
DIALOGS = [dialog_of(turns) for turns in (["Hi"], ["Hi", "a hotel"], ["no", "OK", "yes"], ["ok"])]
STATES = Features(model=Pretrained(identity="", path=""), representation="states", history=True)
ASKED = STATES.but(question=Question(text="ok?", answers=("yes", "no no")))
# accelerate offloads what is on `cpu`, and computes on `cpu:0` as on any other device.
WAYS = {"offloaded": ("cpu", "disk"), "two devices": ("cpu:0", str(DEVICE))}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def spread(way):
    return placing.forced(partial(samples.with_last_blocks_apart, *WAYS[way]))


def encoded(model, folder, *wanted):
    folders = {folder / str(n): each for n, each in enumerate(wanted)}
    for each in folders:
        each.mkdir(parents=True)
    encode.write(model, encode.sources_of(model, DIALOGS, wanted[0]), folders)
    return torch.cat([Encoded.whole(each).vectors() for each in folders], 1)


def figures(model, folder):
    """Its features, its answers to a question, and its replies once a label is erased."""
    dialog_model.freeze(model.network)
    names = ("combined", "layer-1:last", "states:words")
    found = [encoded(model, folder / "a", *(STATES.but(representation=name) for name in names))]
    found.append(encoded(model, folder / "b", ASKED))
    prompts = replies.prompts_of(model, DIALOGS, 4)
    erased = erasure.fitted(model, prompts, np.array([[0, 1, 0, 1]]))
    edit = erased.edit(np.zeros(4, int), torch.empty(4, 16))
    scorer = replies.Scorer(model, replies.ids_of(model, ["yes", "a hotel"]))
    return [*found, scorer(prompts, np.array([2]), edit)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", ["llama", "dialogpt", "mixtral", "t5"])
def test_features_answers_and_erasure_are_those_of_the_whole_model(load, tmp_path, family, way):
    expected = figures(load(family), tmp_path / "whole")
    with spread(way), SecondDevice() if way == "two devices" else nullcontext() as mode:
        model = load(family, device=CPU)
        assert placing.is_spread(model.network)
        assert placing.is_offloaded(model.network) == (way == "offloaded")
        found = figures(model, tmp_path / "spread")
    assert way == "offloaded" or mode.calls > 100
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_the_doctor_finds_that_a_spread_model_agrees(way):
    def run(bundle):
        with SecondDevice() if way == "two devices" else nullcontext():
            trial.spread_over(*WAYS[way])(bundle)

    findings = list(trial.compare("cpu", ["fp32"], ["llama", "t5"], run, trial.FROZEN))
    assert [(found.fault, found.gap < 1e-5) for found in findings] == [("", True)] * 4


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_half_precision_weights_can_be_offloaded_and_are_pooled_in_fp32(load, tmp_path, dtype):
    wanted = STATES.but(precision="bf16"), ASKED.but(precision="bf16")
    whole = load("llama", dtype=dtype)
    with placing.forced(lambda _: {"model": "cpu", "lm_head": "disk"}):
        offloaded = load("llama", dtype=dtype, device=CPU)
    for n, each in enumerate(wanted):
        found = encoded(offloaded, tmp_path / f"a{n}", each)
        assert torch.equal(found, encoded(whole, tmp_path / f"b{n}", each))
        assert not torch.equal(found, found.half().float())


def test_an_adapter_acts_on_offloaded_layers_too(checkpoint, load, tmp_path):
    tiny.save_adapter(checkpoint("llama"), tmp_path / "adapter")
    expected = encoded(load("llama", adapted_by=[tmp_path / "adapter"]), tmp_path / "a", STATES)
    with spread("offloaded"):
        model = load("llama", adapted_by=[tmp_path / "adapter"], device=CPU)
    torch.testing.assert_close(encoded(model, tmp_path / "b", STATES), expected, atol=1e-4, rtol=0)


def test_offloaded_weights_leave_with_their_model_or_with_the_next_after_a_kill(load):
    killed = "from trainables import machine; machine.scratch_folder()"
    subprocess.run([sys.executable, "-c", killed], check=True)
    [left] = machine.cache("offloaded").iterdir()
    with spread("offloaded"):
        model = load("llama", device=CPU)
    [own] = machine.cache("offloaded").iterdir()
    assert own != left
    assert any(own.iterdir())
    del model
    gc.collect()
    assert not own.exists()


def test_a_batch_is_as_large_as_the_free_memory_allows(load, monkeypatch):
    model, lengths = load("llama"), np.full(100, 16)
    assert footprint.tokens_at_once(model, "fp32", lengths) == 1024
    sizes = []
    for free in (100_000, 200_000):
        monkeypatch.setattr(machine, "free_memory", lambda free=free: free)
        sizes.append(footprint.tokens_at_once(model, "fp32", lengths))
    assert 16 < 2 * sizes[0] <= sizes[1] <= 2 * sizes[0] + 1 < 1024


@pytest.mark.parametrize("wanted", [STATES, ASKED])
def test_a_batch_that_does_not_fit_is_split(load, tmp_path, wanted):
    model, rows = load("llama"), []
    expected = encoded(model, tmp_path / "a", wanted)

    def refuse(_, given):
        rows.append(len(given[0]))
        if rows[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.word_table.register_forward_pre_hook(refuse)
    most = 2 if wanted.question else 1  # a prompt has a row for each answer's stem
    torch.testing.assert_close(encoded(model, tmp_path / "b", wanted), expected, atol=1e-4, rtol=0)
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        encoded(model, tmp_path / "c", wanted)


def test_a_large_file_is_hashed_once_by_all_processes_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "LARGE", 3)
    file, calls = tmp_path / "weights", []

    def counted(path):
        calls.append(path)
        return hashes.sha256(path)

    for content in (b"abcd", b"abcde"):
        file.write_bytes(content)
        for _ in range(2):
            hashes._once.cache_clear()  # as in another process
            assert hashes.once(counted, file) == hashes.sha256(file)
    assert len(calls) == 2


CAPPED = """
import sys
import numpy as np
import sweeper
from trainables import machine
model, small, file, cap = sys.argv[1:]
sweeper.encode(small, ["Hi"])  # so that the libraries are loaded
if int(cap):
    machine.limit_growth(int(cap))
np.save(file, sweeper.encode(model, [["Hi", "book a flight"], ["no hotel"]]))
"""


@pytest.mark.slow
def test_a_model_larger_than_the_memory_cap_has_the_features_of_the_whole(checkpoint, tmp_path):
    _, tokenizer = tiny.llama(tmp_path)
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 24}
    network = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    for part in (network, tokenizer):
        part.save_pretrained(
            tmp_path / "large", **{"max_shard_size": "100MB"} if part is network else {}
        )
    assert 4 * network.num_parameters() > 10**9
    for cap in (0, 600 * 10**6):
        given = tmp_path / "large", checkpoint("llama"), tmp_path / f"{cap}.npy", cap
        subprocess.run([sys.executable, "-c", CAPPED, *map(str, given)], check=True)
    assert np.array_equal(*map(np.load, tmp_path.glob("*.npy")))
