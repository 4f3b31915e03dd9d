"""What a model is shown of a dialog, and that what comes back is that dialog's own."""

import json
import shutil

import numpy as np
import pytest
import templates
import tiny
import torch
import transformers as hf
from inline import plan_of
from spaces import MODEL, SMALL, space

import sweeper
from trainables.data.records import Message, dialog_of
from trainables.jobs import Features
from trainables.models import dialog_model, scratch
from trainables.models.likelihood import totals
from trainables.models.text.responses import Responses
from trainables.stages import inference
from trainables.store.entries import Store
from trainables.training.device import accelerator

DIALOGS = [["Hi", "OK"], ["book a hotel"], ["Hi", "OK", "a flight, and the hotel too " * 3]]
QUICK = SMALL | {"representations": ["states"], "search": {"learning_rate": 0.01, "dropout": 0.1}}
QUICK |= {"seeds": 1, "probe": {"max_epochs": 1}}


def saved(folder, kind, like=tiny.dialogpt, **settings):
    torch.manual_seed(0)
    for part in tiny.built(kind, like, **settings)(folder):
        part.save_pretrained(folder)
    return folder


def planned(tmp_path, *models, **keys):
    """A dry run, which prints its plan."""
    asked = QUICK | {"models": list(models), **keys}
    sweeper.sweep(asked, "s", tmp_path / "out", inline=True, dry_run=True, progress=True)


def job_of(tmp_path, **model):
    plan = plan_of(space(tmp_path, models=[{"name": "m", **model}]), tmp_path)
    return plan.subjects[0].models[0]


def task_of(folder, *dialogs):
    """A task in which each of these lists of messages is one example in two."""
    rows = [
        {"messages": [{"role": "user", "content": str(n)}, *each], "label": "ab"[n % 2]}
        for n, each in enumerate(dialogs * (40 // len(dialogs)))
    ]
    (file := folder / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [{"name": "chats", "file": str(file)}]


def answered(**fields):
    return [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", **fields}]


def calling(order):
    return answered(tool_calls=[{"function": {"name": "track", "arguments": {"order": order}}}])


DIFFERING = {
    "indentation": [answered(content=f"if a:\n{space}b") for space in ("", "    ")],
    "a joiner": [answered(content=f"a{joiner}b") for joiner in (" ", "\u200d")],
    "system": [[{"role": "system", "content": rule}, *answered(content="a")] for rule in "ab"],
    "reasoning": [answered(content="OK", reasoning_content=thought) for thought in "ab"],
    "a call": [calling(1), calling(2)],
    "a result": [[*calling(1), {"role": "tool", "content": result}] for result in "ab"],
}


@pytest.mark.parametrize("form", ["chat", "plain"])
def test_whatever_part_tells_two_dialogs_apart_reaches_the_model(checkpoint, tmp_path, form):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "m")
    (folder / "chat_template.jinja").write_text(templates.TEMPLATES["qwen3"])
    dialogs = [dialog for pair in DIFFERING.values() for dialog in pair]
    vectors = sweeper.encode({"path": folder, "format": form}, dialogs, history=False)
    gaps = dict(zip(DIFFERING, abs(vectors[::2] - vectors[1::2]).max(1), strict=True))
    assert [part for part, gap in gaps.items() if gap < 1e-3] == []


def test_a_word_level_model_reads_the_same_words_however_they_are_spaced():
    tokenizer = scratch.learn_vocabulary(["def café ( ) :"] * 2, 100)
    typed = "\x1b[1md\u200bef\tCafe\u0301(\u00a0)\r\n    :\u2028"
    assert tokenizer.encode(typed) == tokenizer.encode("def café ( ) :")
    assert tokenizer.unk_token_id not in tokenizer.encode(typed)


def test_a_base_model_reads_plain_text_however_it_is_asked(checkpoint, tmp_path, capsys):
    folder = str(checkpoint("dialogpt"))

    def fit(name, **keys):
        asked = QUICK | {"models": [{"name": "m", "path": folder, **keys}]}
        return sweeper.sweep(asked, name, tmp_path, inline=True).results.perplexity.iloc[0]

    assert fit("auto") == fit("plain", format="plain") != fit("ended", separator="{eos}")
    plain = sweeper.encode({"path": folder, "format": "plain"}, DIALOGS)
    np.testing.assert_array_equal(sweeper.encode(folder, DIALOGS), plain)
    for name in (None, "compare"):
        keys = {"model": folder, "task": "synthetic-topic", "set": {"corpus": None}}
        sweeper.sweep(name, **keys, out=tmp_path, inline=True, dry_run=True, progress=True)
        example = capsys.readouterr().out.partition("as each model reads it:")[2]
        assert "\\n" in example
        assert "<|endoftext|>" not in example


def test_a_base_model_that_is_given_its_familys_separator_keeps_its_jobs(checkpoint, tmp_path):
    folder = str(checkpoint("dialogpt"))
    as_dialog_model = job_of(tmp_path, name="dialogpt-medium", path=folder)
    assert job_of(tmp_path, path=folder, separator="{eos}").key == as_dialog_model.key
    assert job_of(tmp_path, path=folder).key != as_dialog_model.key


def test_a_copy_of_a_papers_dialog_model_keeps_its_separator(checkpoint, tmp_path, capsys):
    planned(tmp_path, {"name": "dialogpt-medium", "path": str(checkpoint("dialogpt"))})
    assert '<|endoftext|>"' in capsys.readouterr().out


@pytest.mark.parametrize("name", ["states", "embeddings:words", "combined", "layer-1:last"])
def test_a_vector_does_not_depend_on_the_rest_of_the_call(checkpoint, name):
    alone = sweeper.encode(checkpoint("dialogpt"), ["book a hotel"], name)
    beside = sweeper.encode(checkpoint("dialogpt"), DIALOGS, name)
    np.testing.assert_allclose(beside[1:2], alone, atol=1e-5)


@pytest.mark.parametrize("template", templates.TEMPLATES)
def test_a_chat_model_is_known_as_one_and_reads_its_templates_ids(tmp_path, template):
    tokenizer = templates.tokenizer(templates.TEMPLATES[template])
    stops = tokenizer.convert_tokens_to_ids(["<|return|>" if template == "gpt-oss" else "<|end|>"])
    tokenizer.eos_token = "<|endoftext|>"
    config = hf.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=stops, **tiny.BERT_LIKE)
    network = hf.LlamaForCausalLM(config)
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    said = [("system", "/no_think"), ("user", "Hi."), ("user", "if a:\n    b"), ("assistant", "é")]
    chat = [{"role": role, "content": content} for role, content in said]
    ids = tokenizer.apply_chat_template(chat, return_dict=False)
    last = max(at for at, id in enumerate(ids) if id == tokenizer.encode("é")[-1])
    expected = network.model(torch.tensor([ids])).last_hidden_state[:, last].detach()
    np.testing.assert_allclose(sweeper.encode(tmp_path, [chat], "states:last"), expected, atol=1e-4)


BOTH_WAYS = {
    "llama": ("LlamaForCausalLM", {"is_causal": False}),
    "gpt2": ("GPT2LMHeadModel", {"is_causal": False}),
    "embedding gemma": ("Gemma3TextModel", {"use_bidirectional_attention": True, **tiny.GROUPED}),
}


@pytest.mark.parametrize("case", BOTH_WAYS)
def test_a_decoder_that_reads_both_ways_is_an_encoder_without_a_perplexity(tmp_path, case):
    kind, settings = BOTH_WAYS[case]
    folder = saved(tmp_path / "m", kind, **settings)
    asked = QUICK | {"models": [{"name": "m", "path": str(folder)}]}
    result = sweeper.sweep(asked, "s", tmp_path, inline=True)
    assert result.complete
    assert result.results.perplexity.isna().all()
    with pytest.raises(sweeper.BadInput, match="cannot learn to write"):
        planned(tmp_path, {"name": "m", "path": str(folder), "finetune": {}})


def test_a_model_that_sees_the_answer_without_saying_so_gets_no_perplexity(load):
    model = load("llama")
    everything = lambda _, __, states: states + states.mean(1, keepdim=True)  # noqa: E731
    model.word_table.register_forward_hook(everything)
    with pytest.raises(ValueError, match="sees the words that it is to predict"):
        totals_of(model, DIALOGS, 2)


def totals_of(model, dialogs, rows):
    responses = Responses(model, map(dialog_of, dialogs))
    model.refuse_lookahead()
    return totals(model.network, responses, rows, accelerator("fp32")).nats


LONG_ROPE = {"rope_type": "longrope", "original_max_position_embeddings": 16, "rope_theta": 100.0}
LONG_ROPE |= {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
GEMMA_3N = {"vocab_size_per_layer_input": 261, "hidden_size_per_layer_input": 4, "laurel_rank": 2}
GEMMA_3N |= {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0] * 2, **tiny.GROUPED}
DEEPSEEK_V4 = {"head_dim": 16, "q_lora_rank": 8, "o_lora_rank": 8, "o_groups": 1}
DEEPSEEK_V4 |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
DEEPSEEK_V4 |= {"index_n_heads": 2, "index_head_dim": 8, "partial_rotary_factor": 0.25}
AWKWARD = {
    "gemma 3n": ("Gemma3nForCausalLM", tiny.dialogpt, GEMMA_3N),
    "deepseek v4": ("DeepseekV4ForCausalLM", tiny.dialogpt, DEEPSEEK_V4),
    "longrope": (
        "Phi3ForCausalLM",
        tiny.dialogpt,
        {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 16},
    ),
    "fnet": ("FNetForMaskedLM", tiny.bert, {}),
    "convbert": ("ConvBertForMaskedLM", tiny.bert, {"embedding_size": 16}),
}


@pytest.mark.parametrize("name", ["layer-1:last", "states"])
@pytest.mark.parametrize("case", AWKWARD)
def test_an_examples_states_are_its_own(tmp_path, case, name):
    kind, like, settings = AWKWARD[case]
    folder = saved(tmp_path, kind, like, **settings)
    dialogs = [*DIALOGS, ["no"], ["yes"]]
    alone = np.concatenate([sweeper.encode(folder, [dialog], name) for dialog in dialogs])
    np.testing.assert_allclose(sweeper.encode(folder, dialogs, name), alone, atol=1e-4)
    assert len(np.unique(alone, axis=0)) == len(dialogs)


def test_a_long_dialog_changes_no_others_perplexity_under_longrope(tmp_path):
    kind, like, settings = AWKWARD["longrope"]
    model = dialog_model.load(saved(tmp_path, kind, like, **settings))
    np.testing.assert_allclose(totals_of(model, DIALOGS, 3), totals_of(model, DIALOGS, 1), 1e-5)


def test_states_that_are_not_one_per_token_are_refused(tmp_path):
    tokenizer = tiny.bert(tmp_path)[1]
    sizes = {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 8}
    network = hf.FunnelBaseModel(hf.FunnelConfig(vocab_size=len(tokenizer), **sizes))
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    with pytest.raises(Exception, match="has no vector for each token"):
        sweeper.encode(tmp_path, DIALOGS)


def without_usual_limit(folder, kind):
    tokenizer = tiny.dialogpt(folder)[1]
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "num_hidden_layers": 1}
    config = {
        "mamba": lambda: hf.MambaConfig(state_size=2, **sizes),
        "bloom": lambda: hf.BloomConfig(n_head=2, **sizes),
        "mpt": lambda: hf.MptConfig(n_heads=2, max_seq_len=700, **sizes),
    }[kind]()
    for part in (hf.AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("kind", ["mamba", "bloom", "mpt"])
def test_a_model_reads_up_to_its_own_limit_or_that_of_the_key(tmp_path, kind):
    folder = without_usual_limit(tmp_path / "m", kind)

    def sees_the_start(length, **keys):
        texts = [start + "x" * (length - 1) for start in "ab"]
        one, other = sweeper.encode({"path": folder, **keys}, texts, "embeddings")
        return not np.array_equal(one, other)

    assert sees_the_start(700)
    assert sees_the_start(701) == (kind != "mpt")
    assert (sees_the_start(20, positions=20), sees_the_start(21, positions=20)) == (True, False)


def test_the_limit_is_in_the_key_and_cannot_exceed_the_models_own(checkpoint, tmp_path):
    def key(**keys):
        return job_of(tmp_path, path=str(checkpoint("bert")), **keys).key

    assert key() != key(positions=64)
    with pytest.raises(sweeper.BadInput, match="has 128 positions, not 129"):
        key(positions=129)


def test_granites_embeddings_have_its_multiplier(checkpoint):
    folder = checkpoint("granite")
    words, inputs = (sweeper.encode(folder, DIALOGS, name) for name in ("embeddings", "layer-0"))
    np.testing.assert_allclose(words, inputs, atol=1e-6)


def test_a_probe_of_store_format_1_gets_the_features_that_it_was_trained_on(checkpoint, tmp_path):
    def vectors(model, name, dialog, **settings):
        wanted = Features(model=model, representation=name, **settings)
        return inference.vectors(wanted, [dialog], Store(str(tmp_path / "store")))

    granite = job_of(tmp_path, path=str(checkpoint("granite")), separator="!")
    turn = dialog_of(["Hi"])
    instructed = (Message("system", "be kind"), *turn)
    unscaled = vectors(granite, "embeddings", turn, format_1=True)
    np.testing.assert_allclose(3 * unscaled, vectors(granite, "embeddings", turn), rtol=1e-6)
    alone = vectors(granite, "states", turn)
    np.testing.assert_array_equal(vectors(granite, "states", instructed, format_1=True), alone)
    assert not np.allclose(vectors(granite, "states", instructed), alone)

    bloom = job_of(tmp_path, path=without_usual_limit(tmp_path / "bloom", "bloom"))
    long, end = (dialog_of(["a" * start + "x" * 512]) for start in (100, 0))
    earlier = vectors(bloom, "states", long, format_1=True)
    np.testing.assert_array_equal(earlier, vectors(bloom, "states", end))


def test_the_plan_says_how_many_examples_are_cut(checkpoint, tmp_path, capsys):
    short, long = ([{"role": "assistant", "content": text}] for text in ("OK", "a ! " * 100))
    narrow = MODEL | {"scratch": MODEL["scratch"] | {"positions": 64}}
    models = [{"name": "m", "path": str(checkpoint("bert"))}, narrow]
    planned(tmp_path, *models, tasks=task_of(tmp_path, short, short, short, long))
    said = " ".join(capsys.readouterr().out.split())
    assert "10 of the 40 examples of chats are longer than the 128 positions of m" in said
    assert "10 of the 40 examples of chats are longer than the 64 positions of tiny" in said


def test_the_plan_counts_what_a_template_leaves_out(checkpoint, tmp_path, capsys):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "m")
    turns_alone = tiny.CHAT.replace("in messages", "in messages if m.role != 'system'")
    (folder / "chat_template.jinja").write_text(turns_alone)
    answer = {"role": "assistant", "content": "OK"}
    tasks = task_of(tmp_path, [answer], [{"role": "system", "content": "be kind"}, answer])
    planned(tmp_path, {"name": "m", "path": str(folder)}, tasks=tasks)
    said = " ".join(capsys.readouterr().out.split())
    assert "20 of the 40 examples of chats have a part that the chat template of m leaves" in said
