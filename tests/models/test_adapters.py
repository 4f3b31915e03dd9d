"""A model with a LoRA adapter is the model that peft makes of the two."""

import shutil

import pytest
import tiny
import torch
import transformers as hf
from probing import represent

from trainables.data.records import dialog_of
from trainables.models import dialog_model
from trainables.models.checkpoint import adapters
from trainables.models.checkpoint.files import CheckpointError
from trainables.models.likelihood import token_losses
from trainables.models.shapes import Lora
from trainables.models.text.responses import Responses
from trainables.models.text.tokens import tokenize

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")  # about the odd adapters here

IDS = torch.tensor([[5, 9, 7, 11, 6]])
FILE = "adapter_model.safetensors"


@torch.no_grad()
def features(model):
    sources = map(model.layout.source, tokenize(model.tokenizer, [["Hi!", "OK"], ["a"]]))
    return represent(model, list(sources), ["combined"], has_history=True)["combined"].pooled


@pytest.mark.parametrize(
    ("family", "kind", "settings"),
    [
        *((name, None, {}) for name in ("llama", "bart", "t5", "dialogpt", "bert", "nested")),
        ("mixtral", None, {"target_modules": ["q_proj", "v_proj"]}),
        ("llama", None, {"use_dora": True, "use_rslora": True, "rank_pattern": {"q_proj": 2}}),
        ("llama", None, {"target_modules": ["q_proj"], "layers_to_transform": [1]}),
        ("llama", "LlamaModel", {}),
        ("llama", "LlamaForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("roberta", "RobertaForSequenceClassification", {"task_type": "SEQ_CLS"}),
    ],
)
def test_an_adapter_gives_the_features_of_the_merged_model(
    checkpoint, load, tmp_path, family, kind, settings
):
    adapted = tiny.save_adapter(checkpoint(family), tmp_path / "adapter", kind, **settings)
    plain = load(family)
    merged = dialog_model.DialogModel(adapted.merge_and_unload(), plain.tokenizer)
    ours = load(family, adapted_by=[tmp_path / "adapter"])
    torch.testing.assert_close(features(ours), features(merged))
    assert (features(ours) - features(plain)).abs().max() > 0.1
    assert ours.network.state_dict().keys() == plain.network.state_dict().keys()


@pytest.mark.parametrize(
    "settings",
    [{"target_modules": ["wte"]}, {"target_modules": ["lm_head"]}, {"modules_to_save": ["ln_f"]}],
)
@torch.no_grad()
def test_the_logits_are_those_of_peft_also_with_tied_weights(checkpoint, load, tmp_path, settings):
    adapted = tiny.save_adapter(checkpoint("dialogpt"), tmp_path / "adapter", **settings)
    for name, weight in adapted.named_parameters():
        weight += "modules_to_save" in name
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    ours = load("dialogpt", adapted_by=[tmp_path / "adapter"])
    ours.save(tmp_path / "saved")
    for network in (ours.network, dialog_model.load(tmp_path / "saved").network):
        torch.testing.assert_close(network(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_bart_with_an_adapted_output_layer_can_be_saved(checkpoint, load, tmp_path):
    adapted = tiny.save_adapter(checkpoint("bart"), tmp_path, target_modules=["lm_head"])
    load("bart", adapted_by=[tmp_path]).save(tmp_path / "saved")
    ours = dialog_model.load(tmp_path / "saved").network(input_ids=IDS).logits
    torch.testing.assert_close(ours, adapted(input_ids=IDS).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["mixtral", "nested", "dialogpt", "t5"])
def test_every_weight_of_a_new_adapter_is_trained(load, family):
    model = load(family)
    adapters.add(model.network, Lora(rank=2), 0.1, None)
    batch = Responses(model, map(dialog_of, [["Hi", "OK"]])).batch([0])
    token_losses(model.network.train(), batch).sum().backward()
    trained = {name: p for name, p in model.network.named_parameters() if p.requires_grad}
    assert trained
    assert all("lora_" in name and p.grad is not None for name, p in trained.items())


def test_a_small_adapter_is_not_rounded_away_in_bf16(checkpoint, load, tmp_path):
    tiny.save_adapter(checkpoint("llama"), tmp_path, lora_alpha=0.001)
    network = load("llama", adapted_by=[tmp_path], dtype="bf16").network
    kinds = {("lora_" in name, weight.dtype) for name, weight in network.named_parameters()}
    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}


@pytest.mark.parametrize("layers", [[0, 1], [1]])
def test_a_cut_model_has_the_adapter_of_its_blocks(checkpoint, load, tmp_path, layers):
    settings = {"target_modules": ["q_proj"], "layers_to_transform": layers}
    tiny.save_adapter(checkpoint("llama"), tmp_path, **settings)
    whole, cut = (load("llama", adapted_by=[tmp_path], layers=n).network for n in (None, 1))
    for name, weight in cut.state_dict().items():
        assert torch.equal(weight, whole.state_dict()[name])


def changed(change):
    return lambda folder: tiny.edit_weights(folder, change, FILE)


def configured(**changes):
    return lambda folder: tiny.edit_json(folder / "adapter_config.json", **changes)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (changed(lambda t: {k: v for k, v in t.items() if ".1." not in k}), "lacks weights"),
        (changed(lambda t: {f"_orig_mod.{k}": v for k, v in t.items()}), "lacks weights"),
        (configured(target_modules=["q_proj"]), "has no place for"),
        (configured(target_modules=["query"]), "does not fit its base model"),
        (configured(r=2), "does not fit its base model: size mismatch"),
        (configured(alora_invocation_tokens=[1]), "activated LoRA"),
    ],
)
def test_an_adapter_that_would_not_be_applied_whole_is_refused(
    checkpoint, load, tmp_path, edit, said
):
    tiny.save_adapter(checkpoint("llama"), tmp_path)
    edit(tmp_path)
    with pytest.raises(CheckpointError, match=said):
        load("llama", adapted_by=[tmp_path])


def test_prompt_tuning_is_refused(checkpoint, load, tmp_path):
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    network = hf.AutoModelForCausalLM.from_pretrained(checkpoint("llama"))
    peft.get_peft_model(network, config).save_pretrained(tmp_path)
    with pytest.raises(CheckpointError, match="PROMPT_TUNING, and only LoRA"):
        load("llama", adapted_by=[tmp_path])


def test_an_adapter_in_a_models_folder_is_not_applied_twice(checkpoint, load, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "both")
    tiny.save_adapter(checkpoint("llama"), folder)
    both = dialog_model.load(folder, adapted_by=[folder])
    assert torch.equal(features(both), features(load("llama", adapted_by=[folder])))
