"""What the check says of a checkpoint, and that a job loads the files of its key."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import huggingface_hub as hub
import pytest
import tiny
import torch
import transformers as hf
from inline import Failed, finish, plan_of
from loopback_hub import publish, serving
from safetensors.torch import load_file
from spaces import space, table

from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.pins import Pins
from sweeper.space import space_file
from sweeper.space.schema import ModelSpec
from trainables.data.builtin.download import digest
from trainables.jobs import Pretrained
from trainables.models import dialog_model
from trainables.models.checkpoint.files import CheckpointError
from trainables.stages import loading
from trainables.store import uploads
from trainables.store.entries import Store, StoreError

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 3145728\n"
REVISION = "a" * 64


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / "model")


def resolve(folder, **settings):
    model = ModelSpec(name="m", path=str(folder), **settings)
    return pretrained.resolve(model, Pins(folder.parent))


def refusal(folder, **settings):
    with pytest.raises(BadInput) as caught:
        resolve(folder, **settings)
    return str(caught.value)


# Each of these returns an edit of a checkpoint's folder.


def renamed(old, new):
    def change(tensors):
        assert any(old in name for name in tensors)
        return {name.replace(old, new, 1): tensor for name, tensor in tensors.items()}

    return lambda folder: tiny.edit_weights(folder, change)


def without(part):
    def change(tensors):
        assert any(part in name for name in tensors)
        return {name: tensor for name, tensor in tensors.items() if part not in name}

    return lambda folder: tiny.edit_weights(folder, change)


def with_weight(name, tensor):
    return lambda folder: tiny.edit_weights(folder, lambda tensors: tensors | {name: tensor})


def configured(file="config.json", **changes):
    return lambda folder: tiny.edit_json(folder / file, **changes)


def written(name, text):
    return lambda folder: (folder / name).write_text(text)


def cut(name):
    return lambda folder: os.truncate(folder / name, (folder / name).stat().st_size * 3 // 4)


def removed(pattern):
    return lambda folder: min(folder.glob(pattern)).unlink()


def sharded(folder):
    network = dialog_model.load(folder).network
    (folder / "model.safetensors").unlink()
    network.save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("model-*.safetensors"))) > 1


def as_bin(wrap=dict, **options):
    def edit(folder):
        tensors = wrap(load_file(folder / "model.safetensors"))
        torch.save(tensors, folder / "pytorch_model.bin", **options)
        (folder / "model.safetensors").unlink()

    return edit


def tokenizer_of(family):
    def edit(folder):
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        tiny.MAKERS[family](folder)[1].save_pretrained(folder)

    return edit


def tokenizer_edited(change):
    def edit(folder):
        change(tokenizer := hf.AutoTokenizer.from_pretrained(folder))
        tokenizer.save_pretrained(folder)

    return edit


def resized(rows=None):
    def edit(folder):
        network = dialog_model.load(folder).network
        size = rows or len(hf.AutoTokenizer.from_pretrained(folder))
        network.resize_token_embeddings(size, mean_resizing=False)
        network.save_pretrained(folder)

    return edit


def vocabulary_files(folder):
    """As tokenizers were saved before there was a tokenizer.json."""
    hf.AutoTokenizer.from_pretrained(folder).backend_tokenizer.model.save(str(folder))
    (folder / "tokenizer.json").unlink()


LEGACY = {"_use_new_zipfile_serialization": False}
ADD_A_WORD = tokenizer_edited(lambda tokenizer: tokenizer.add_tokens(["invoice total"]))
ADD_A_PAD = tokenizer_edited(lambda tokenizer: tokenizer.add_special_tokens({"pad_token": "[P]"}))
QUERY = "model.layers.0.self_attn.q_proj"

SOUND = {
    **{family: (family,) for family in [*tiny.ALL, *tiny.RARER]},
    "an unused head": ("bert", with_weight("classifier.weight", torch.ones(2, 16))),
    "no prefix": ("dialogpt", renamed("transformer.", "")),
    "gamma and beta": ("bert", renamed("m.weight", "m.gamma"), renamed("m.bias", "m.beta")),
    "an old causal mask": ("dialogpt", with_weight("h.0.attn.masked_bias", torch.ones(()))),
    "the other of two tied weights": ("dialogpt", renamed("transformer.wte", "lm_head")),
    "no sinusoids": ("pegasus", without("embed_positions")),
    "shards": ("mixtral", sharded),
    "bin": ("bart", as_bin()),
    "old bin": ("bart", as_bin(**LEGACY)),
    "vocabulary files": ("dialogpt", vocabulary_files),
    "a padded table": ("llama", resized(512)),
    "a word as pad token": ("dialogpt", configured("tokenizer_config.json", pad_token="!")),
    "a word as end token": ("dialogpt", configured("tokenizer_config.json", eos_token=".")),
    "a pad token that no text gives": ("dialogpt", ADD_A_PAD),
    "a pointer for unused weights": ("bert", written("model.fp16.safetensors", POINTER)),
}  # fmt: skip

FAULTY = {
    "compiled": ("llama", renamed("", "_orig_mod."), "random: model.embed_tokens.weight"),
    "data parallel": ("bert", renamed("", "module."), "have `module.` in them"),
    "compiled blocks": ("llama", renamed("layers.1.", "layers.1._orig_mod."), "`_orig_mod.`"),
    "one weight": ("t5", without("encoder.final_layer_norm"), "encoder.final_layer_norm.weight"),
    "tied weights": ("dialogpt", without("wte"), "transformer.wte.weight"),
    "no decoder": ("bart", without("decoder."), "random: model.decoder.embed_positions.weight"),
    "an expert": ("mixtral", without("layers.0.block_sparse_moe.experts.1."), "[2, 16, 24]"),
    "part of an expert": ("mixtral", without("experts.1.w1"), "cannot convert"),
    "more layers": ("bert", configured(num_hidden_layers=3), "random: encoder.layer.2."),
    "fewer layers": ("bert", configured(num_hidden_layers=1), "leaves out: bert.encoder.layer.1."),
    "fewer blocks": ("dialogpt", configured(n_layer=1), "leaves out: transformer.h.1."),
    "an unused bias": ("llama", with_weight(f"{QUERY}.bias", torch.ones(16)), f"out: {QUERY}.bias"),
    "another width": ("bert", configured(hidden_size=32), "is [16] and should be [32]"),
    "an impossible width": ("bert", configured(hidden_size=15), "cannot be built"),
    "a list as config": ("bert", written("config.json", "[]"), "no readable config.json"),
    "a missing shard": ("llama", sharded, removed("model-*"), "its index names: model-00001-of"),
    "no index": ("llama", sharded, removed("*.index.json"), "has no weights"),
    "an empty index": ("llama", sharded, written("model.safetensors.index.json", "{}"), "damaged"),
    "cut weights": ("bert", cut("model.safetensors"), "damaged model.safetensors"),
    "cut bin": ("bert", as_bin(), cut("pytorch_model.bin"), "damaged pytorch_model.bin"),
    "cut old bin": ("bert", as_bin(**LEGACY), cut("pytorch_model.bin"), "damaged pytorch_model"),
    "a training state": ("bert", as_bin(lambda t: {"model": t, "step": 3}), "holds model, step"),
    "empty weights": ("bert", written("model.safetensors", ""), "model.safetensors: it is empty"),
    "cut tokenizer": ("bert", cut("tokenizer.json"), "damaged tokenizer.json"),
    "cut merges": ("dialogpt", vocabulary_files, written("merges.txt", "H i\n"), "damaged merges"),
    "empty template": ("llama", written("chat_template.jinja", ""), "it is empty"),
    **{
        f"a pointer for {name}": ("llama", written(name, POINTER), f"{name}\nRun `git lfs pull`")
        for name in ("model.safetensors", "config.json", "tokenizer.json", "chat_template.jinja")
    },
    "quantized": ("llama", configured(quantization_config={"quant_method": "gptq"}), "quantized"),
    "int8": ("llama", with_weight(f"{QUERY}.weight", torch.ones(16, 16).char()), "quantized"),
    "an added token": (
        "llama",
        ADD_A_WORD,
        "'invoice total': the tokenizer has 264 tokens, and the embedding table has 263 rows",
    ),
    "an added separator": (
        "bart",
        tokenizer_edited(lambda tokenizer: tokenizer.add_special_tokens({"eos_token": "<end>"})),
        "no embedding for '<end>', which marks its turns",
    ),
    "a larger tokenizer": ("t5", tokenizer_of("bart"), "has no embedding for"),
    "a smaller tokenizer": ("bart", tokenizer_of("t5"), "tokenizer of another model"),
    "a tokenizer of like size": ("bart", tokenizer_of("dialogpt"), "ends a text with the id 2"),
    "an empty tokenizer": (
        "bert",
        removed("tokenizer.json"),
        written("vocab.json", '{"hi": 0}'),
        "loads without its vocabulary",
    ),
    "no separator": ("bert", configured("tokenizer_config.json", sep_token=None), "separator=TEXT"),
    "a template without marks": (
        "llama",
        written("chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}"),
        "puts no token between turns",
    ),
}  # fmt: skip


def edited(copy, family, *edits):
    folder = copy(family)
    for edit in edits:
        edit(folder)
    return folder


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_checkpoint_passes_and_loads(copy, case):
    folder = edited(copy, *SOUND[case])
    found = resolve(folder)
    assert found.identity == digest(sorted(folder.iterdir()))
    assert dialog_model.load(folder).layout.closing


@pytest.mark.parametrize("case", FAULTY)
def test_a_faulty_checkpoint_is_refused_with_its_fault(copy, case):
    *recipe, said = FAULTY[case]
    assert said in refusal(edited(copy, *recipe))


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("compiled", renamed("_orig_mod.", "")),
        ("fewer layers", configured(num_hidden_layers=2)),
        ("an added token", resized()),
        ("an added separator", resized()),
        ("a smaller tokenizer", tokenizer_of("bart")),
        ("a smaller tokenizer", resized()),
        ("a tokenizer of like size", configured(eos_token_id=0)),
        ("an empty tokenizer", tokenizer_of("bert")),
        ("cut tokenizer", tokenizer_of("bert")),
        ("cut weights", lambda folder: tiny.save("bert", folder)),
        ("a missing shard", lambda folder: tiny.save("llama", folder)),
        ("part of an expert", lambda folder: tiny.save("mixtral", folder)),
        ("a pointer for model.safetensors", lambda folder: tiny.save("llama", folder)),
    ],
)
def test_the_remedy_of_a_refusal_works(copy, case, remedy):
    folder = edited(copy, *FAULTY[case][:-1])
    refusal(folder)
    remedy(folder)
    resolve(folder)


@pytest.mark.parametrize("case", ["no separator", "a template without marks"])
def test_a_separator_makes_up_for_a_tokenizer_without_one(copy, case):
    folder = edited(copy, *FAULTY[case][:-1])
    resolve(folder, separator="!")
    assert "separator=TEXT" in refusal(folder)


def test_all_problems_of_a_checkpoint_are_listed(copy):
    folder = edited(copy, "bert", without("layer.0"), ADD_A_WORD)
    said = refusal(folder, finetune={})
    for problem in ("has no decoder", "left random", "no embedding for 'invoice total'"):
        assert problem in said


HEADLESS = {
    "llama": ("llama", without("lm_head")),
    "untied t5": ("t5", configured(tie_word_embeddings=False)),
    "bare untied t5": ("t5", configured(scale_decoder_outputs=False, architectures=["T5Model"])),
    "no start token": ("t5", configured(decoder_start_token_id=None)),
}


@pytest.mark.parametrize("case", HEADLESS)
def test_an_output_layer_is_needed_only_to_predict_words(copy, tmp_path, case):
    model = {"name": "m", "path": str(edited(copy, *HEADLESS[case]))}

    def check(*overrides, **changes):
        loaded = space_file.load(space(tmp_path, **{"models": [model]} | changes), overrides)
        return pretrained.resolve(loaded.models[0], Pins(tmp_path), loaded)

    asking = [{}, {"corpus": None, "models": [model | {"finetune": {}}]}]
    asking += [{"corpus": None, "methods": ["msp"]}]
    for changes in asking:
        with pytest.raises(BadInput, match="cannot predict words") as caught:
            check(**changes)
        remedy = str(caught.value).splitlines()[1].replace("'", "").split("--set ")[1:]
        check(*map(str.strip, remedy), **changes)


def test_an_untied_t5_with_its_output_layer_may_be_fine_tuned(copy):
    own = with_weight("lm_head.weight", torch.ones(len(tiny.t5(None)[1]), 16))
    resolve(edited(copy, "t5", configured(tie_word_embeddings=False), own), finetune={})


def test_a_t5_without_its_decoder_is_probed_as_an_encoder_with_no_perplexity(copy, tmp_path):
    whole = configured(architectures=["T5ForConditionalGeneration"], is_encoder_decoder=True)
    folder = edited(copy, "t5-encoder", whole)
    assert 'set "architectures": ["T5EncoderModel"]' in refusal(folder)
    tiny.edit_json(folder / "config.json", architectures=["T5EncoderModel"])
    file = space(tmp_path, models=[{"name": "m", "path": "model"}], representations=["states"])
    plan = finish(plan_of(file, tmp_path / "out"))
    assert table(plan).test_accuracy.count() == 2
    assert {job.stage for job in plan.finished_jobs().values()} == {"encode", "probe"}


def test_weights_beside_an_unused_variant_are_in_the_identity(copy):
    folder = edited(copy, "bert", as_bin(), written("model.fp16.safetensors", "unused"))
    before = resolve(folder).identity
    tensors = torch.load(folder / "pytorch_model.bin")
    torch.save({name: -tensor for name, tensor in tensors.items()}, folder / "pytorch_model.bin")
    assert resolve(folder).identity != before


def test_a_proof_that_has_passed_is_not_repeated_and_imports_no_torch(copy, tmp_path):
    script = f"""
import sys, pathlib
from sweeper.space.schema import ModelSpec
from sweeper.inputs import pins
from sweeper.inputs import pretrained
model = ModelSpec(name="m", path={str(folder := copy("llama"))!r})
pretrained.resolve(model, pins.Pins(pathlib.Path({str(tmp_path)!r})))
print(*sys.modules)
"""
    resolve(folder)
    root = Path(__file__).parents[2]
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    assert "sweeper.inputs.pretrained" in imported
    assert not {"torch", "transformers"} & set(imported)
    without("layers.1")(folder)
    assert "left random" in refusal(folder)


class OnHub:
    """One folder as the model `org/model`."""

    model = ModelSpec(name="m", path="org/model")

    def __init__(self, folder, home):
        publish(folder, home / "hub/org/model", REVISION)
        self.snapshot = home / "cache/models--org--model/snapshots" / REVISION
        self.pins = Pins(home)

    def resolve(self):
        return pretrained.resolve(self.model, self.pins)

    def fetch(self):
        return pretrained.fetch(self.model, self.resolve(), self.pins)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A Hub on loopback, which this process's huggingface_hub uses."""
    with serving(tmp_path / "hub") as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(hub.constants, name, value)
        monkeypatch.setattr(hub.hf_api.api, "endpoint", server.url)
        monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
        yield server


@pytest.fixture
def on_hub(server, tmp_path):
    return lambda folder: OnHub(folder, tmp_path)


def test_a_hub_model_is_proved_after_its_download_and_from_then_on_in_the_check(copy, on_hub):
    fake = on_hub(edited(copy, "bert", renamed("", "module.")))
    found = fake.resolve()
    assert not (fake.snapshot / "model.safetensors").exists()
    with pytest.raises(BadInput, match="left random"):
        pretrained.fetch(fake.model, found, fake.pins)
    with pytest.raises(BadInput, match="left random"):
        fake.resolve()


def test_a_hub_models_tokenizer_is_checked_before_its_weights_are_downloaded(copy, on_hub):
    with pytest.raises(BadInput, match="invoice total"):
        on_hub(edited(copy, "bert", ADD_A_WORD)).resolve()


def test_a_model_that_transformers_has_cached_needs_no_hub(copy, on_hub, monkeypatch):
    fake = on_hub(edited(copy, "dialogpt", as_bin(), written("notes.txt", "Never downloaded.")))
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "pytorch_model.bin"):
        hub.hf_hub_download("org/model", name)
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    assert "pytorch_model.bin" in fake.fetch().files


def test_a_hub_adapter_is_fetched_pinned_and_applied(copy, tmp_path, on_hub, server):
    base, adapter = copy("llama"), tmp_path / "adapter"
    merged = tiny.save_adapter(base, adapter).merge_and_unload().state_dict()
    fake = on_hub(adapter)
    assert fake.resolve().adapter.identity == REVISION
    assert not (fake.snapshot / "adapter_model.safetensors").exists()
    fake.fetch()
    server.requests.clear()
    file = space(tmp_path, models=[{"name": "m", "path": "org/model"}])
    plan = plan_of(file, tmp_path)
    loaded = loading.load(plan.subjects[0].models[0], plan.results.store)
    torch.testing.assert_close(loaded.network.state_dict(), merged)
    assert server.requests == []


@pytest.mark.parametrize("name", ["org/model@main", "org/model@main (adapter)"])
def test_a_pinned_commit_holds_when_the_hub_moves_on(copy, tmp_path, on_hub, name):
    tiny.save_adapter(copy("llama"), adapter := tmp_path / "adapter")
    (fake := on_hub(adapter)).fetch()
    pinned = fake.pins.get("org/model@main")
    (tmp_path / "pins.json").write_text(json.dumps({name: pinned}))
    publish(adapter, tmp_path / "hub/org/model", "b" * 64)
    shutil.rmtree(tmp_path / "cache")
    fake.pins = Pins(tmp_path)
    assert fake.fetch().adapter.identity == REVISION


def test_a_cached_hub_model_is_loaded_and_sent_only_as_the_hub_sent_it(copy, tmp_path, on_hub):
    fake = on_hub(copy("bert"))
    found, store = fake.fetch(), Store(str(tmp_path / "store"))
    job = Pretrained(identity=REVISION, path="org/model", on_hub=True)
    blob = (fake.snapshot / "model.safetensors").resolve()
    assert blob.parents[1] == tmp_path / "cache/blobs"
    blob.chmod(0o644)
    shutil.copyfile(tiny.save("bert", tmp_path / "new", 1) / "model.safetensors", blob)
    with pytest.raises(CheckpointError, match=f"Delete {blob}"):
        loading.load(job, store)
    with pytest.raises(StoreError, match=f"Delete {blob}"):
        uploads.send(store, REVISION, found.folder)
    blob.unlink()
    uploads.send(store, REVISION, fake.fetch().folder)
    shutil.rmtree(tmp_path / "cache")
    loading.load(job, store)
    assert not (tmp_path / "cache").exists()


def overwrite(folder):
    """With other weights of the same size, and the old time of modification."""
    before = (file := folder / "model.safetensors").stat()
    other = tiny.save("bert", folder.parent / "other", seed=1)
    shutil.copyfile(other / file.name, file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [overwrite, ADD_A_PAD, configured(hidden_act="relu"), shutil.rmtree]
)
def test_a_job_whose_checkpoint_has_changed_fails_and_stores_nothing(copy, tmp_path, change):
    folder, file = copy("bert"), space(tmp_path, models=[{"name": "m", "path": "model"}])
    plan = plan_of(file, tmp_path / "out")
    change(folder)
    with pytest.raises(Failed, match="has changed since the check"):
        finish(plan)
    assert not list(tmp_path.glob("out/store/encode/*/*"))
    if folder.exists():
        assert table(finish(plan_of(file, tmp_path / "out"))).test_accuracy.count() == 2


@pytest.mark.parametrize("change", [overwrite, cut("model.safetensors")])
def test_a_change_while_a_job_loads_is_noticed(copy, tmp_path, monkeypatch, change):
    folder, load = copy("bert"), dialog_model.load
    job = Pretrained(identity=resolve(folder).identity, path=str(folder))

    def disturbed(*arguments, **options):
        change(folder)
        return load(*arguments, **options)

    monkeypatch.setattr(dialog_model, "load", disturbed)
    with pytest.raises(CheckpointError, match="has changed since the check"):
        loading.load(job, Store(str(tmp_path / "store")))


def test_a_process_hashes_each_file_once(copy, tmp_path, monkeypatch):
    folder, hashed, file_digest = copy("bert"), [], hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda file, how: hashed.append(file.name) or file_digest(file, how)
    )
    job = Pretrained(identity=resolve(folder).identity, path=str(folder))
    for _ in range(2):
        loading.load(job, Store(str(tmp_path / "store")))
    assert hashed == sorted(map(str, folder.iterdir()))


def test_changed_files_are_not_sent_to_a_cluster(copy, tmp_path):
    found, store = resolve(folder := copy("bert")), Store(str(tmp_path / "store"))
    overwrite(folder)
    with pytest.raises(StoreError, match="has changed since the check"):
        uploads.send(store, found.identity, found.folder)
    assert uploads.received(store, found.identity) is None
    (folder / "result.json").write_text("{}")  # as beside a model that a sweep has fine-tuned
    again = resolve(folder)
    uploads.send(store, again.identity, again.folder)
    shutil.rmtree(folder)
    loading.load(Pretrained(identity=again.identity, path=str(folder)), store)


def test_an_upload_of_other_files_than_its_keys_is_not_loaded(copy, checkpoint, tmp_path):
    found, store = resolve(folder := copy("bert")), Store(str(tmp_path / "store"))
    job, key = Pretrained(identity=found.identity, path=str(folder)), f"uploads/{found.identity}"
    with store.writing(key) as draft:
        shutil.copytree(checkpoint("roberta"), draft.folder, dirs_exist_ok=True)
    with pytest.raises(StoreError, match=f"{key} holds other files"):
        loading.load(job, store)
    shutil.rmtree(tmp_path / "store" / key)
    uploads.send(store, found.identity, found.folder)
    assert loading.load(job, store).network.config.model_type == "bert"


def test_a_job_whose_word_vectors_have_changed_fails_and_stores_nothing(tmp_path):
    def write(number):
        with zipfile.ZipFile(tmp_path / "data/glove/glove.6B.zip", "w") as archive:
            archive.writestr("glove.6B.50d.txt", f"the{f' {number}' * 50}\n")

    (tmp_path / "data/glove").mkdir(parents=True)
    write(1)
    file = space(tmp_path, models=[{"name": "g", "vectors": "glove.6B.50d"}])
    plan = plan_of(file, tmp_path / "out", data=tmp_path / "data")
    write(2)
    with pytest.raises(Failed, match=r"glove\.6B\.zip has changed since the check"):
        finish(plan)
    assert not list(tmp_path.glob("out/store/encode/*/*"))
