"""Checkpoints as they come: adapters, tokenizers that lie elsewhere, and nested configurations."""

import io
import json
import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from inline import finish, plan_of
from safetensors.torch import load_file
from spaces import space, table

import sweeper
from sweeper.errors import BadInput
from trainables.jobs import Finetune, Score, Snapshot
from trainables.models.checkpoint.files import CheckpointError
from trainables.stages import loading
from trainables.store import uploads

DIALOGS = [["Hi", "OK"], ["book a hotel"]]
TRAINING = {"epochs": 2, "search": {"learning_rate": 1e-2}}


def planned(tmp_path, model, *overrides, **changes):
    file = space(tmp_path, models=[{"name": "m", **model}], representations=["states"], **changes)
    return plan_of(file, tmp_path / "out", overrides)


def jobs_of(plan, kind):
    return [job for job in plan.finished_jobs().values() if isinstance(job, kind)]


def encoded(**model):
    return sweeper.encode({key: str(value) for key, value in model.items()}, DIALOGS)


@pytest.fixture
def base(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llama"), tmp_path / "base")


@pytest.mark.parametrize("name", ["adapter", "base"])
def test_an_adapter_is_applied_and_is_in_the_key(base, tmp_path, name):
    plain, merged = encoded(path=base), shutil.copytree(base, tmp_path / "merged")
    tiny.save_adapter(base, tmp_path / name).merge_and_unload().save_pretrained(merged)
    np.testing.assert_allclose(encoded(path=tmp_path / name), encoded(path=merged), atol=1e-5)
    assert abs(encoded(path=tmp_path / name) - plain).max() > 0.1

    plan = finish(planned(tmp_path, {"path": name}, methods=["mlp", "msp"]))
    assert table(plan).test_accuracy.count() == 4
    [model] = plan.subjects[0].models
    doubled = lambda tensors: {name: 2 * tensor for name, tensor in tensors.items()}  # noqa: E731
    tiny.edit_weights(tmp_path / name, doubled, "adapter_model.safetensors")
    assert planned(tmp_path, {"path": name}).subjects[0].models[0].key != model.key
    with pytest.raises(CheckpointError, match="has changed since the check"):
        loading.load(model, plan.results.store)


def test_the_key_base_finds_a_base_model_that_has_moved(base, tmp_path, monkeypatch):
    tiny.save_adapter(base, tmp_path / "adapter")
    expected = encoded(path=tmp_path / "adapter")
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(BadInput, match=r"(?s)whose base model, .*models.m.base=ID_OR_FOLDER"):
        planned(tmp_path, {"path": "adapter"})
    monkeypatch.chdir(tmp_path)
    planned(tmp_path, {"path": "adapter"}, "models.m.base=moved")
    np.testing.assert_array_equal(encoded(path=tmp_path / "adapter", base=moved), expected)
    with pytest.raises(BadInput, match="is not an adapter"):
        planned(tmp_path, {"path": "moved", "base": "moved"})


def test_the_check_refuses_an_adapter_of_another_model(base, checkpoint, tmp_path):
    tiny.save_adapter(checkpoint("qwen3"), tmp_path / "adapter")
    with pytest.raises(BadInput, match="does not fit its base model"):
        planned(tmp_path, {"path": "adapter", "base": "base"})
    (tmp_path / "adapter/adapter_model.safetensors").unlink()
    with pytest.raises(BadInput, match="no file is named adapter_model"):
        planned(tmp_path, {"path": "adapter"})


def test_an_adapter_and_its_own_tokenizer_reach_a_worker_through_the_store(base, tmp_path):
    tiny.save_adapter(base, adapter := tmp_path / "adapter")
    hf.AutoTokenizer.from_pretrained(base, chat_template=f"!{tiny.CHAT}").save_pretrained(adapter)
    plan = planned(tmp_path, {"path": "adapter"})
    for part, files in plan.inputs.checkpoints["m"].parts.items():
        uploads.send(plan.results.store, files.identity, files.folder, part)
    for folder in (base, adapter):
        shutil.rmtree(folder)
    model = loading.load(plan.subjects[0].models[0], plan.results.store)
    assert model.tokenizer.decode(model.layout.opening) == "!<|start|>user\n"
    assert finish(plan).advance() is False
    assert plan.complete


@pytest.mark.parametrize(
    ("family", "dtype"), [("llama", "fp32"), ("llama", "bf16"), ("bart", "fp32")]
)
def test_lora_fine_tuning_stores_an_adapter_that_peft_reads(checkpoint, tmp_path, family, dtype):
    import peft

    model = {"path": str(checkpoint(family)), "dtype": dtype}
    training = TRAINING | {"lora": {"rank": 2}, "snapshots": [0]}
    plan = finish(planned(tmp_path, model | {"finetune": training}, methods=["msp"], seeds=1))
    store, [job] = plan.results.store, jobs_of(plan, Finetune)
    assert set(store.result(job.key)["files"]) == {
        "adapter_config.json",
        "adapter_model.safetensors",
    }
    scores = {type(s.model): plan.results[s]["perplexity"] for s in jobs_of(plan, Score)}
    assert scores[Finetune] < 0.9 * scores[Snapshot]
    assert table(plan).test_accuracy.count() == 2

    folder = store.folder(job.key)
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 2
    whole = getattr(hf, hf.AutoConfig.from_pretrained(model["path"]).architectures[0])
    theirs = peft.PeftModel.from_pretrained(whole.from_pretrained(model["path"]), folder)
    ours, ids = loading.load(job, store, dropout=0.0).network, torch.tensor([[5, 9, 7]])
    expected = theirs(input_ids=ids).logits
    torch.testing.assert_close(ours(input_ids=ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert loading.for_training(job, store).network.is_activation_checkpointing


def test_lora_on_an_adapter_keeps_both(base, tmp_path):
    tiny.save_adapter(base, tmp_path / "adapter")
    plan = finish(planned(tmp_path, {"path": "adapter", "finetune": TRAINING | {"lora": {}}}))
    store, [job] = plan.results.store, jobs_of(plan, Finetune)
    name = "model.layers.0.self_attn.q_proj"
    before, after = (loading.load(m, store).network.get_submodule(name) for m in (job.base, job))
    saved = load_file(store.folder(job.key) / "adapter_model.safetensors")
    down, up = (saved[f"base_model.model.{name}.lora_{side}.weight"] for side in "AB")
    torch.testing.assert_close(after.weight, before.weight + 2 * up @ down)


def test_a_trainers_checkpoint_runs_with_the_tokenizer_that_the_refusal_names(base, tmp_path):
    expected, inner = encoded(path=base), base / "checkpoint-500"
    inner.mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(base / name, inner)
    with pytest.raises(BadInput, match=f"--set models.m.tokenizer={base}\n"):
        planned(tmp_path, {"path": str(inner)})
    np.testing.assert_array_equal(encoded(path=inner, tokenizer=base), expected)

    model = {"path": str(inner), "tokenizer": "base", "finetune": TRAINING}
    assert table(finish(planned(tmp_path, model))).test_accuracy.count() == 2
    (base / "model.safetensors").write_text("The training goes on, and overwrites this.")
    assert not planned(tmp_path, model).advance()
    tiny.edit_json(base / "tokenizer_config.json", add_prefix_space=True)
    assert planned(tmp_path, model).advance()


def test_a_sentencepiece_model_is_enough_of_a_tokenizer(tmp_path):
    import sentencepiece

    ids, content = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}, io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.WORDS), model_writer=content, vocab_size=20, **ids
    )
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    network = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=128, **sizes)).eval()
    network.save_pretrained(tmp_path)
    (tmp_path / "spiece.model").write_bytes(content.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=content.getvalue())
    states = network.encoder(torch.tensor([[*pieces.encode("book a hotel"), 1]]))[0]
    found = sweeper.encode(tmp_path, ["book a hotel"], history=False)
    np.testing.assert_allclose(found, states.mean(1).detach(), atol=1e-5)


@pytest.mark.parametrize(("family", "layers", "scores"), [("nested", 3, 1), ("reward", 2, 0)])
def test_a_causal_model_is_known_whatever_its_class(checkpoint, tmp_path, family, layers, scores):
    model = {"path": str(checkpoint(family))}
    overrides = ["representations=[layers]", "methods=[linear, msp]", "probe.max_epochs=1"]
    plan = finish(planned(tmp_path, model, *overrides, "search.learning_rate=0.01", seeds=1))
    assert set(table(plan).representation) == {f"layer-{n}" for n in range(layers + 1)}
    assert plan.advance() is False
    assert plan.complete
    assert len(jobs_of(plan, Score)) == scores
    loaded = loading.load(plan.subjects[0].models[0], plan.results.store)
    assert loaded.layout.positions == tiny.POSITIONS
    assert loaded.tokenizer.decode(loaded.layout.opening) == "<|start|>user\n"


def test_a_reward_model_cannot_be_fine_tuned(checkpoint, tmp_path):
    with pytest.raises(BadInput, match="has no output layer"):
        planned(tmp_path, {"path": str(checkpoint("reward")), "finetune": {}})
