"""Files with a row per turn."""

import pandas as pd
import pytest
from spaces import read_dialogs

from sweeper.space.data_spec import parse_columns
from trainables.data.files.dataset import read_corpus, read_task
from trainables.data.records import DataError, turns_of
from trainables.data.splits import complete

MELD = {"text": "Utterance", "label": "Emotion"}


def turns(dialogs=40, length=lambda n: 3):
    """Every dialog opens with the same greeting."""
    rows = [
        (n, i, ("agent", "customer")[i > 0], f"turn {i} of {n}" if i else "Hello!", "abc"[i % 3])
        for n in range(dialogs)
        for i in range(length(n))
    ]
    return pd.DataFrame(rows, columns=["dialog_id", "turn_id", "speaker", "text", "label"])


def as_meld(frame):
    names = ["Dialogue_ID", "Utterance_ID", "Speaker", "Utterance", "Emotion"]
    return frame.set_axis(names, axis=1)


@pytest.fixture
def save(tmp_path):
    def save(frame, name="turns.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def of_dialog(splits, name):
    return [e for examples in splits.values() for e in examples if e.group == name]


@pytest.mark.parametrize(("context", "kept"), [("all", 3), (5, 3), (1, 2), (0, 1)])
def test_the_history_is_the_earlier_rows_with_their_speakers(save, context, kept):
    last = of_dialog(read_task(save(turns()), context=context), "7")[-1]
    said = (("assistant", "Hello!"), ("user", "turn 1 of 7"), ("user", "turn 2 of 7"))
    assert (tuple(message[:2] for message in last.dialog), last.label) == (said[-kept:], "c")


def test_a_named_speaker_keeps_one_role_in_every_window(save):
    frame = turns().replace({"agent": "Ross", "customer": "Rachel"})
    examples = of_dialog(read_task(save(frame), context=1), "7")
    assert [e.dialog[-1].role for e in examples] == ["user", "assistant", "assistant"]


def test_a_row_without_a_label_is_history_only(save):
    frame, notes = turns(), []
    frame.loc[frame.speaker == "agent", "label"] = None
    examples = of_dialog(read_task(save(frame), context="all", note=notes.append), "7")
    assert [(e.turns[0], len(e.turns)) for e in examples] == [("Hello!", 2), ("Hello!", 3)]
    assert "40 of the 120 rows in all. They serve as history only" in notes[0]


def test_whole_dialogs_are_split_whatever_their_length_and_greeting(save):
    splits = read_task(save(turns(1000, lambda n: 1 + n % 19 + 1)), context="all")
    assert complete(splits) == splits
    groups = [{example.group for example in part} for part in splits.values()]
    assert [len(names) for names in groups] == [765, 85, 150]
    assert len(set.union(*groups)) == 1000
    for part, names in zip(splits.values(), groups, strict=True):
        assert len(part) / len(names) == pytest.approx(11, abs=1.5)


def test_copies_of_a_dialog_stay_on_one_side(save):
    frame = pd.concat([turns(), turns().assign(dialog_id=lambda f: f.dialog_id + 100)])
    for part in read_task(save(frame), context="all").values():
        names = {int(example.group) for example in part}
        assert {name % 100 for name in names} == {name for name in names if name < 100}
        assert len(names) == 2 * len({name % 100 for name in names})


def test_meld_has_other_names_rows_out_of_order_and_ids_that_restart(save):
    train, test = turns(length=lambda n: 12), turns(5).assign(text=lambda f: f.text + " again")
    joined = pd.concat([train.assign(split="train"), test.assign(split="test")])
    expected = read_task(save(joined.drop(columns="turn_id")), context="all")
    assert expected["test"][5].turns == ("Hello! again", "turn 1 of 0 again")
    files = {
        split: save(as_meld(frame.sample(frac=1, random_state=0)), f"{split}.csv")
        for split, frame in {"train": train, "test": test}.items()
    }
    notes = []
    found = read_task(files, MELD, context="all", note=notes.append)
    assert {s: set(part) for s, part in found.items()} == {s: set(p) for s, p in expected.items()}
    assert "'Dialogue_ID' as `dialog_id`, 'Utterance_ID' as `turn_id`" in notes[0]


def test_times_order_the_turns_of_a_log(save):
    frame = turns().rename(columns={"turn_id": "timestamp"})
    frame["timestamp"] = [f"2024-05-01 10:0{i}:00" for i in frame.timestamp]
    assert turns_of(read_dialogs(save(frame[::-1]), context="all")[0])[:2] == (
        "Hello!",
        "turn 1 of 39",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.sort_values("label").drop(columns="turn_id"),
            "order of its turns is in doubt",
        ),
        (lambda f: pd.concat([f, f]), "line 122: the dialog '0' has the turn 0 on line 2 too"),
        (lambda f: f.assign(split=["train", "train", "test"] * 40), "also in another split"),
        (
            lambda f: f.assign(split=["train", "train", "test"] * 40).drop(columns="turn_id"),
            "line 4: the dialog '0' is also in another split",
        ),
        (lambda f: f.assign(dialog_id=f.dialog_id.where(f.turn_id == 0)), "line 3: .* `dialog_id`"),
        (lambda f: f.assign(turn_id=f.turn_id.where(f.index != 4)), "line 6: .* no `turn_id`"),
        (lambda f: f.assign(history="Hi"), "has a `history`"),
        (lambda f: f.rename(columns={"dialog_id": "call"}), "--columns dialog_id="),
        (lambda f: f[:3], "too rare"),
        (lambda f: f.assign(dialog_id=1, turn_id=f.index), "120 of the 120 .* `dialog_id` '1'"),
    ],
)
def test_what_would_give_a_false_history_is_refused(save, change, message):
    with pytest.raises(DataError, match=message):
        read_task(save(change(turns())), context="all")


def test_without_context_rows_stay_apart_and_the_key_is_named(save):
    notes = []
    splits = read_task(save(turns().drop(columns=["speaker", "turn_id"])), note=notes.append)
    assert {len(example.turns) for example in splits["train"]} == {1}
    assert "`context: all`" in notes[0]


def test_a_file_that_numbers_its_turns_needs_no_context_and_can_do_without(save):
    path = save(as_meld(turns()))
    assert read_task(path, MELD) == read_task(path, MELD, context="all")
    path = save(pd.concat([turns(), turns()]))
    with pytest.raises(DataError, match="--columns speaker=,turn_id=\n"):
        read_task(path)
    splits = read_task(path, parse_columns("speaker=,turn_id="))
    assert {len(example.turns) for example in splits["train"]} == {1}


def test_new_turns_are_read_in_the_order_of_the_file(save):
    frame = turns(2).drop(columns="label")[::-1]
    found = list(map(turns_of, read_dialogs(save(frame), context="all")))
    assert [turns[-1] for turns in found] == list(frame.text)
    assert [len(turns) for turns in found] == [3, 2, 1] * 2


def test_a_corpus_has_each_dialog_once(save):
    splits = read_corpus(save(turns()), context="all")
    assert [e.turns for e in of_dialog(splits, "7")] == [("Hello!", "turn 1 of 7", "turn 2 of 7")]
