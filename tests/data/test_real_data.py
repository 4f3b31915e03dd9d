"""The readers on the publishers' own files, which SWEEPER_DATA_DIR must point at."""

import functools
import os
from collections import Counter
from pathlib import Path

import pytest

from trainables.data.builtin.catalogue import CORPORA, TASKS, is_partial
from trainables.data.builtin.download import missing
from trainables.data.builtin.glove import VECTORS, read_vectors
from trainables.data.related import repeated
from trainables.data.splits import complete

FOLDER = Path(os.environ.get("SWEEPER_DATA_DIR", ""))
DATASETS = TASKS | CORPORA

pytestmark = pytest.mark.skipif(
    not os.environ.get("SWEEPER_DATA_DIR"), reason="SWEEPER_DATA_DIR names no folder of real data"
)


def require(files):
    if absent := missing(files, FOLDER):
        pytest.skip(f"{absent[0].path} is not in SWEEPER_DATA_DIR")


@functools.cache
def read(name):
    require(DATASETS[name].files)
    return DATASETS[name].read(FOLDER)


@pytest.mark.parametrize(
    ("name", "train", "test", "classes"),
    [
        ("trec", 5452, 500, 6),
        ("snips", 13_784, 700, 7),
        ("wnli", 635, 71, 2),
        ("topic", 850, 150, 10),
        ("scenariosa", 1881, 333, 3),
        ("scenariosa-turns", 20_456, 3609, 3),
        ("dailydialog-act", 87_170, 7740, 4),
        ("dailydialog-emotion", 87_170, 7740, 7),
        ("sgd", 16_142, 2482, 37),
        ("dailydialog", 11_118, 1000, 1),
        ("wikitext-2", 14_427, 1715, 1),
    ],
)
def test_split_sizes(name, train, test, classes):
    splits = read(name)
    assert (len(splits["train"]), len(splits["test"])) == (train, test)
    assert len({example.label for example in complete(splits)["train"]}) == classes
    assert not is_partial(DATASETS[name], splits)


# Where the paper's random draw cannot be repeated, or the folder may hold a subset, a range.
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("trec", 18.8, 18.8),
        ("snips", 14.3, 14.3),
        ("wnli", 56.3, 56.3),
        ("topic", 34.7, 34.7),
        ("scenariosa", 34, 44),
        ("scenariosa-turns", 57, 59),
        ("dailydialog-act", 45.7, 45.7),
        ("dailydialog-emotion", 81.7, 81.7),
        ("sgd", 6, 8.5),
        ("multiwoz", 15, 22),
    ],
)
def test_majority_baseline(name, low, high):
    splits = complete(read(name))
    ((commonest, _),) = Counter(example.label for example in splits["train"]).most_common(1)
    hits = sum(example.label == commonest for example in splits["test"])
    assert low <= round(100 * hits / len(splits["test"]), 1) <= high


def test_dailydialog_repeats_its_training_dialogs():
    splits = read("dailydialog")
    assert sum(repeated(splits["validation"], splits["train"])) == 123
    assert sum(repeated(splits["test"], splits["train"])) == 151


@pytest.mark.parametrize("name", ["trec", "snips", "wnli", "topic", "scenariosa-turns", "sgd"])
def test_our_validation_splits_share_nothing_with_train(name):
    splits = complete(read(name))
    assert not any(repeated(splits["validation"], splits["train"]))
    assert not {e.group for e in splits["train"]} & {e.group for e in splits["validation"]} - {""}


def test_dnli_has_three_classes_of_pairs():
    train = read("dnli")["train"]
    assert {example.label for example in train} == {"entailment", "neutral", "contradiction"}
    assert not any("i" in example.turns[1].split() for example in train)


def test_glove_has_its_awkward_words():
    name = "glove.6B.50d"
    require([VECTORS[name]])
    vectors = read_vectors(FOLDER / VECTORS[name].path, name, ['"', "n't", "don't"])
    assert {word: vector.shape for word, vector in vectors.items()} == {'"': (50,), "n't": (50,)}
