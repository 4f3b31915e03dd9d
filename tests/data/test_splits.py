import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.data.records import Example, dialog_of
from trainables.data.related import dialog_numbers, plain, repeated
from trainables.data.splits import complete, hold_out, hold_out_by_content, sample

seeded = settings(derandomize=True, deadline=None, database=None)
shares = st.sampled_from([0.1, 0.15, 0.5, 0.9])
tangled_examples = st.lists(
    st.builds(
        Example,
        dialog=st.tuples(st.text("aAbé字 !", max_size=3)).map(dialog_of),
        label=st.sampled_from("xyz"),
        group=st.sampled_from(["", "", "", "g", "h", "i"]),
    ),
    max_size=40,
)


def distinct(**sizes):
    return [
        Example(dialog_of([f"{label} {i}"]), label) for label, n in sizes.items() for i in range(n)
    ]


def labels(examples):
    return Counter(example.label for example in examples)


@seeded
@given(tangled_examples, shares)
def test_nothing_is_lost_and_nothing_related_is_parted(examples, share):
    kept, held = hold_out(examples, share)
    assert Counter(kept + held) == Counter(examples)
    assert labels(kept).keys() == labels(examples).keys()
    assert not {e.group for e in kept} & {e.group for e in held} - {""}
    assert not {plain(e.turns[0]) for e in kept} & {plain(e.turns[0]) for e in held}
    assert hold_out(examples, share) == (kept, held)


@seeded
@given(st.dictionaries(st.sampled_from("wxyz"), st.integers(5, 80), min_size=1))
def test_free_examples_split_exactly_and_by_class(sizes):
    examples = distinct(**sizes)
    _, held = hold_out(examples, 0.15)
    assert len(held) == math.ceil(len(examples) * 15 / 100)
    for label, size in sizes.items():
        assert abs(labels(held)[label] - size * len(held) / len(examples)) < 1


def test_rounding_error_adds_no_example():
    assert len(hold_out(distinct(x=100), 0.07)[1]) == 7


def test_a_chain_of_groups_and_repeats_stays_together():
    chain = [
        Example(dialog_of([f"line {(i + 1) // 2}"]), "x", group=f"g{i // 2}") for i in range(10)
    ]
    kept, held = hold_out(chain + distinct(x=10), 0.5)
    assert set(chain) <= set(kept) or set(chain) <= set(held)


def test_when_every_group_is_too_large_the_smallest_is_held():
    sizes = {"a": 9, "b": 5, "c": 7}
    examples = [Example(dialog_of([f"{g}{i}"]), "x", g) for g, n in sizes.items() for i in range(n)]
    assert [example.group for example in hold_out(examples, 0.1)[1]] == ["b"] * 5


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Don't go.", "don ’ t GO", True),
        ("Straße", "STRASSE!", True),
        ("cafe\u0301", "café", True),
        ("你好。", "你 好", True),
        ("你好", "再见", False),
        ("कि", "का", False),
        ("ok 👍", "ok 👎", False),
    ],
)
def test_what_counts_as_a_repeat(one, other, same):
    assert repeated(
        [Example(dialog_of([other])), Example(dialog_of(["new"]))], [Example(dialog_of([one]))]
    ) == [same, False]


@pytest.mark.parametrize(
    ("texts", "dialogs"),
    [
        (["a", "ab", "abc", "x"], [0, 0, 0, 1]),
        (["abcde", "a", "xy", "abc"], [0, 0, 1, 0]),
        (["abc", "cde", "efg", "xyz"], [0, 0, 0, 1]),
        (["pa", "pb", "qa"], [0, 0, 1]),
        (["h", *("h" + turn for turn in "abcdefgijklm")], list(range(13))),
    ],
    ids=["growing", "a sample", "windows", "one history", "a stock greeting"],
)
def test_dialogs_are_found_by_their_turns(texts, dialogs):
    assert (
        dialog_numbers([Example(dialog_of(text)) for text in texts]) == dialogs
    )  # a letter is a turn


@seeded
@given(tangled_examples, shares, st.randoms())
def test_a_users_split_keeps_ids_whole_in_any_order(examples, share, random):
    kept, held = hold_out_by_content(examples, share)
    assert Counter(kept + held) == Counter(examples)
    assert not {e.group for e in kept} & {e.group for e in held} - {""}
    assert hold_out_by_content(random.sample(examples, len(examples)), share) == (kept, held)


def test_validation_is_a_tenth_of_train_whatever_the_test_labels():
    train, test = distinct(x=70, y=30), distinct(x=5, z=5)
    splits = complete({"train": train, "test": test})
    assert labels(splits["validation"]) == {"x": 7, "y": 3}
    assert splits["test"] == test
    scrambled = complete({"train": train, "test": [replace(e, label="y") for e in test]})
    assert scrambled | {"test": test} == splits


def test_a_given_validation_split_is_kept():
    splits = {"train": distinct(x=20), "validation": distinct(y=1), "test": distinct(z=1)}
    assert complete(splits) == splits


@seeded
@given(st.integers(0, 60), st.integers(0, 70), st.integers(0, 70))
def test_samples_are_nested_ordered_and_blind_to_labels(size, n, more):
    examples = distinct(x=size)
    small, large = sample(examples, n), sample(examples, n + more)
    assert len(small) == min(n, size)
    assert set(small) <= set(large)
    assert small == [example for example in examples if example in small]
    relabelled = [replace(example, label=str(i % 3)) for i, example in enumerate(examples)]
    assert [e.turns for e in sample(relabelled, n)] == [e.turns for e in small]


def test_a_sample_of_sorted_data_has_every_class():
    assert labels(sample(distinct(x=100, y=100, z=100), 30)).keys() == {"x", "y", "z"}
