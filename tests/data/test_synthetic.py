from collections import Counter, defaultdict
from pathlib import Path

import pytest

from trainables.data.builtin.catalogue import CORPORA, TASKS, is_partial
from trainables.data.related import repeated

NOWHERE = Path("no such folder")


def accuracy_by_best_word(splits, turns):
    """Predict by the one word, among `turns` of an example, that is surest of its class."""
    counts = defaultdict(Counter)
    for example in splits["train"]:
        for word in " ".join(example.turns[turns]).split():
            counts[word][example.label] += 1

    def predict(example):
        return max(
            (n / (counts[word].total() + 1), label)
            for word in " ".join(example.turns[turns]).split()
            for label, n in counts[word].items()
        )[1]

    return sum(predict(e) == e.label for e in splits["test"]) / len(splits["test"])


@pytest.mark.parametrize("name", ["synthetic", "synthetic-intent", "synthetic-topic"])
def test_it_is_seeded_complete_and_without_overlap(name):
    dataset = (TASKS | CORPORA)[name]
    splits = dataset.read(NOWHERE)
    assert splits == dataset.read(NOWHERE)
    assert not is_partial(dataset, splits)
    assert not any(repeated(splits["validation"] + splits["test"], splits["train"]))


def test_the_corpus_is_small_and_has_the_label_words():
    dialogs = CORPORA["synthetic"].read(NOWHERE)["train"]
    turns = [turn.split() for dialog in dialogs for turn in dialog.turns]
    words = {word for turn in turns for word in turn}
    assert {len(dialog.turns) for dialog in dialogs} == {4, 5, 6}
    assert all(2 <= len(turn) <= 5 for turn in turns)
    assert 100 <= len(words) <= 150
    for name in ("synthetic-intent", "synthetic-topic"):
        assert {example.label for example in TASKS[name].read(NOWHERE)["train"]} <= words


@pytest.mark.parametrize(
    ("name", "telling", "idle"),
    [
        ("synthetic-intent", slice(-1, None), slice(-1)),
        ("synthetic-topic", slice(-1), slice(-1, None)),
    ],
)
def test_each_label_is_in_one_source_and_never_certain(name, telling, idle):
    splits = TASKS[name].read(NOWHERE)
    assert 0.75 < accuracy_by_best_word(splits, telling) < 0.95
    assert accuracy_by_best_word(splits, idle) < 0.35
