"""The settings by which a space follows Saleh's code."""

import math

import pytest
import torch
from inline import finish, plan_of
from models.test_likelihood import DIALOGS, by_hand
from probing import represent
from spaces import MODEL, space, task_file

from sweeper.errors import BadInput
from sweeper.inputs import datasets
from sweeper.space import space_file
from sweeper.space.data_spec import Task
from trainables.data.records import DataError, Example, dialog_of, turns_of
from trainables.data.splits import hold_out, hold_out_at_random
from trainables.models import dialog_model, scratch
from trainables.models.shapes import Words
from trainables.models.text.tokens import tokenize
from trainables.stages import loading
from trainables.store import examples

SALEH = space_file.load(space_file.built_in()["saleh-small"])


def test_the_small_models_have_the_sizes_of_salehs_code():
    tokenizer = scratch.learn_vocabulary([f"w{n}" for n in range(20_673)], 50_000, SALEH.words)
    with torch.device("meta"):
        networks = [scratch.build(m.scratch, tokenizer, 0).network for m in SALEH.models[2:]]
    sizes = [round(sum(w.numel() for w in each.parameters()) / 1e6, 1) for each in networks]
    assert sizes == [11.3, 11.6, 13.3]


def test_the_protocol_reaches_a_narrowed_space():
    narrowed = ["models=[rnn-large]", "tasks=[wnli]"]
    found = space_file.load(space_file.built_in()["saleh"], narrowed)
    [model], [task] = found.models, found.tasks
    assert (model.scratch.width, model.scratch.positions, task.hold_out) == (1024, 300, "random")
    assert model.pretrain.clip == model.finetune.clip == 0.1


def test_words_can_keep_their_case_and_need_not_repeat():
    def learned(**settings):
        words = scratch.learn_vocabulary(["The cat", "the dog"], 99, Words(**settings)).get_vocab()
        return words.keys() - scratch.SPECIAL.values()

    assert learned() == {"the"}
    assert learned(keep_case=True, min_count=1) == {"The", "the", "cat", "dog"}


def test_separate_tables_stay_apart_when_saved(tmp_path):
    shape = SALEH.models[3].scratch.model_copy(update={"width": 4})
    built = scratch.build(shape, scratch.learn_vocabulary(["a b"] * 2, 99), 0)
    built.save(tmp_path)
    loaded = dialog_model.load(tmp_path)
    assert by_hand(loaded, DIALOGS) == by_hand(built, DIALOGS)
    network = loaded.network
    tables = [network.words.weight, network.decoder_words.weight, network.output.weight]
    assert len({float(table.detach().sum()) for table in tables}) == 3


def test_first_turns_are_scored_as_answers_to_an_empty_turn(tmp_path):
    plan = finish(plan_of(space(tmp_path, finetune={"first_turns": True}), tmp_path))
    [score], store = plan.subjects[0].scores, plan.results.store
    dialogs = list(map(turns_of, examples.dialogs(store, score.test)))
    losses = by_hand(loading.load(score.model, store), [*dialogs, *(["", d[0]] for d in dialogs)])
    size = sum(len(turn.encode()) for dialog in dialogs for turn in dialog)
    result = plan.results[score]
    assert result["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-5)
    assert result["bits_per_byte"] == pytest.approx(sum(losses) / math.log(2) / size, rel=1e-5)
    with pytest.raises(BadInput, match="`first_turns` is for a `scratch` model"):
        space_file.load(space(tmp_path, models=["dialogpt-small"], finetune={"first_turns": True}))


def test_gradients_are_clipped_to_the_given_norm(tmp_path, monkeypatch):
    norms, real = [], torch.optim.Adam.step

    def step(self):
        gradients = [w.grad for w in self.param_groups[0]["params"] if w.grad is not None]
        norms.append(float(torch.nn.utils.get_total_norm(gradients)))
        real(self)

    monkeypatch.setattr(torch.optim.Adam, "step", step)
    plan = plan_of(space(tmp_path, models=[MODEL], finetune={"clip": 0.01}), tmp_path)
    finish(plan)
    assert norms[:4] == pytest.approx([0.01] * 4, rel=1e-3)


@pytest.mark.parametrize("by", ["metric", "loss"])
def test_the_loss_can_choose_the_epoch(tmp_path, by):
    probe = {"max_epochs": 50, "patience": 50, "best_epoch": by}
    search = {"learning_rate": 0.1, "dropout": 0.5}
    plan = finish(plan_of(space(tmp_path, probe=probe, search=search, seeds=4), tmp_path))
    results = [plan.results[job] for _, job in plan.cells[0].replicates]
    least = [r["val_loss"] == min(epoch["val_loss"] for epoch in r["curve"]) for r in results]
    assert all(least) == (by == "loss")


def test_a_random_hold_out_splits_groups_and_keeps_the_classes_shares(tmp_path):
    pairs = [
        Example(dialog_of([f"{n} {label}"]), label, group=str(n))
        for n in range(50)
        for label in "ab"
    ]
    for draw, is_split in ((hold_out, False), (hold_out_at_random, True)):
        kept, held = draw(pairs, 0.1)
        assert sorted(example.label for example in held) == list("aaaaabbbbb")
        assert bool({e.group for e in kept} & {e.group for e in held}) == is_split
    with pytest.raises(DataError, match="a class has too few"):
        hold_out_at_random([*pairs, Example(dialog_of(["lone"]), "c")], 0.1)
    given = {"name": "own", "file": str(task_file(tmp_path / "own.csv"))}
    at_random = datasets.read(Task(**given, hold_out="random"), tmp_path)
    assert at_random == datasets.read(Task(**given), tmp_path)


@pytest.mark.parametrize("family", ["bart", "llama", "rnn-attn"])
@torch.no_grad()
def test_the_poolings_of_salehs_code(load, family):
    model = load(family)
    model.network.eval()
    [turns] = tokenize(model.tokenizer, [["book a flight", "yes", "no"]])
    source = model.layout.source(turns)
    names = [v + p for v in ("embeddings", "states") for p in ("", ":whole", ":cumulative")]
    found = represent(model, [source], names, has_history=True)
    share = source.border / len(source.ids)
    for vectors in ("embeddings", "states"):
        apart, whole, both = (found[name].pooled[0] for name in names if vectors in name)
        width = len(apart) - len(whole)
        history, current, cells = apart.split([width, width, len(apart) - 2 * width])
        mean = share * history + (1 - share) * current
        torch.testing.assert_close(whole, torch.cat([mean, cells]))
        torch.testing.assert_close(both, torch.cat([mean, current, cells]))
