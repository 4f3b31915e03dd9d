"""One dialog, one side: no split of ours divides a dialog, and a given split's leaks are shown."""

import json
import random
import string

import numpy as np
import pandas as pd
import pytest

import sweeper

REPLIES = ["One moment.", "I see.", "Go on.", "Thanks."]


def phrase(draw):
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(3))


def calls(count=100, turns=9, stock=False):
    """Dialogs whose label is a coin toss. With `stock`, only the second turn is their own."""
    draw = random.Random(count)
    for n in range(count):
        later = [draw.choice(REPLIES) if stock else phrase(draw) for _ in range(turns - 2)]
        yield n, ["Hi", phrase(draw), *later], ("kept", "lost")[n % 2]


def growing(count=100):
    return [
        {"call": n, "turns": turns[:end], "label": label}
        for n, turns, label in calls(count, stock=True)
        for end in range(2, len(turns) + 1)
    ]


def single_turns(id_name, count=100):
    return [
        {id_name: n, "text": turn, "label": label}
        for n, turns, label in calls(count)
        for turn in turns
    ]


def without_greeting(rows, split):
    return [row | {"split": split} for row in rows if row["text"] != "Hi"]


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def shaped(spans):
    return [
        {"call": n, "turns": turns[start:end], "label": label}
        for n, turns, label in calls()
        for start, end in spans
    ]


def chained():
    """Each dialog has a phrase of the one before it."""
    dialogs = list(calls(400, turns=3))
    return [
        {"dialog_id": n, "text": text, "label": label}
        for n, turns, label in dialogs
        for text in (*turns[1:], dialogs[n - 1][1][-1])
    ]


def leaky():
    """The test split has ten whole dialogs, the last row of thirty others, and two more rows."""
    rows = [
        row | {"split": "test" if row["call"] < 10 + 30 * (len(row["turns"]) == 9) else "train"}
        for row in growing()
    ]
    known = {"turns": ["Where is order 66?"], "label": "kept", "split": "train"}
    near = known | {"turns": ["Where is order 67?"]}
    return [*rows, known, known | {"split": "test"}, near | {"split": "test"}]


SHAPES = {
    "growing": [(0, end) for end in range(2, 10)],
    "partly-labelled": [(0, end) for end in (2, 5, 9)],
    "windows": [(end - 3, end) for end in range(3, 10)],
    "windows-that-meet": [(end - 3, end) for end in (3, 5, 7, 9)],
}
IDS = ["conversation_id", "Dialogue_ID", "ConvID", "dialog_id"]
FILES = {
    **{name: shaped(spans) for name, spans in SHAPES.items()},
    **{f"by-{n}": single_turns(name) for n, name in enumerate(IDS)},
    "chained": chained(),
    "tickets": [
        {"text": f"{turns[1]} Ticket A-{1000 * n + copy}", "label": label}
        for n, turns, label in calls()
        for copy in range(4)
    ],
    "template": [{"text": f"Where is order {n}?", "label": "ab"[n % 2]} for n in range(200)],
}


def run(folder, files, model, *, dry_run=False, **keys):
    folder.mkdir(exist_ok=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = [{"name": name, "file": f"{folder}/{name}.jsonl", **keys} for name in files]
    space = {"models": [model], "tasks": tasks, "corpus": None, "seeds": 2}
    return sweeper.sweep(space, name="s", out=folder / "out", inline=True, dry_run=dry_run)


@pytest.fixture(scope="module", params=[{}, {"folds": "none"}], ids=["folds", "one split"])
def keys(request):
    return request.param


@pytest.fixture
def share(keys):
    """The percentage of a task that one test set has."""
    return 15 if keys else 20


@pytest.fixture(scope="module")
def drawn(tmp_path_factory, keys):
    return run(tmp_path_factory.mktemp("drawn"), FILES, "majority", **keys)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    files = {"coin": growing(count=200), "leaky": leaky()}
    return run(tmp_path_factory.mktemp("scored"), files, "bag-of-words")


def held_out(result, task, model="majority"):
    """The dialogs of each test set: the one split, or every fold of every seed."""
    rows = result.predictions(task=task, model=model)
    return [
        [[*history, text] for history, text in zip(test.history, test.text, strict=True)]
        for _, test in rows.groupby(["seed", "fold"] if "fold" in rows else "seed")
    ]


def leak_note(result, task):
    return "".join(note for note in result.notes if f"examples of {task} also occur" in note)


@pytest.mark.parametrize("task", SHAPES)
def test_rows_that_continue_one_another_stay_together(drawn, share, task):
    for test in held_out(drawn, task):
        held = {row["call"] for row in FILES[task] if row["turns"] in test}
        assert len(held) == share
        assert sorted(test) == sorted(row["turns"] for row in FILES[task] if row["call"] in held)


def test_a_coin_toss_scores_as_one(scored):
    scores = scored.results.query("model == 'bag-of-words' and task == 'coin'").test_accuracy
    assert scores.tolist() == pytest.approx([50, 50], abs=10)
    assert not leak_note(scored, "coin")


@pytest.mark.parametrize(("n", "id_name"), list(enumerate(IDS)))
def test_an_id_keeps_its_rows_together_and_a_greeting_joins_no_dialogs(drawn, share, n, id_name):
    for dialogs in held_out(drawn, f"by-{n}"):
        rows, test = FILES[f"by-{n}"], [text for [text] in dialogs]
        held = {row[id_name] for row in rows if row["text"] in test and row["text"] != "Hi"}
        assert len(held) == share
        assert sorted(test) == sorted(row["text"] for row in rows if row[id_name] in held)


def test_phrases_that_a_few_dialogs_share_do_not_chain_them_all(drawn, share):
    for test in held_out(drawn, "chained"):
        assert len(test) == pytest.approx(share / 100 * 1200, rel=0.1)


def test_an_id_that_nearly_all_rows_have_is_refused(tmp_path):
    rows = [row | {"session_id": max(row["session_id"], 95)} for row in single_turns("session_id")]
    with pytest.raises(sweeper.BadInput, match=r"864 of the 900 .* `dialog_id` '95'"):
        run(tmp_path, {"task": rows}, "majority", dry_run=True)


def test_the_order_of_the_rows_changes_nothing(tmp_path, keys):
    files = {"drawn": growing(), "given": leaky()}
    one = run(tmp_path / "one", files, "bag-of-words", limit=70, **keys)
    files = {name: shuffled(rows) for name, rows in files.items()}
    other = run(tmp_path / "other", files, "bag-of-words", limit=70, **keys)
    pd.testing.assert_frame_equal(one.predictions(), other.predictions())
    scores = ["val_accuracy", "test_accuracy"]
    pd.testing.assert_frame_equal(one.results[scores], other.results[scores])


@pytest.mark.parametrize("method", ["linear", "mlp"])
@pytest.mark.parametrize("has_test", [False, True])
def test_the_order_of_vectors_changes_nothing(method, has_test):
    draw = np.random.default_rng(0)
    vectors, labels = draw.normal(size=(200, 4)), draw.integers(2, size=200)
    options = {"search": {"learning_rate": 0.1, "dropout": 0}, "probe": {"max_epochs": 3}}
    test = (vectors, labels) if has_test else None
    one, other = (
        sweeper.probe((vectors[order], labels[order]), test, method=method, seeds=2, **options)
        for order in (np.arange(200), draw.permutation(200))
    )
    pd.testing.assert_frame_equal(one, other)


def test_near_repeats_stay_together(drawn, share):
    for dialogs in held_out(drawn, "tickets"):
        test = [text.partition(" Ticket")[0] for [text] in dialogs]
        assert (len(test), len(set(test))) == (4 * share, share)
    assert not leak_note(drawn, "tickets")


def test_a_template_is_split_and_its_near_repeats_are_counted(drawn, share, keys):
    assert set(map(len, held_out(drawn, "template"))) == {2 * share}
    assert f" {30 if keys else 200} as near repeats" in leak_note(drawn, "template")


def test_a_given_split_stands_and_its_leaks_are_counted_by_kind(scored):
    given = [row["turns"] for row in leaky() if row["split"] == "test"]
    [test] = held_out(scored, "leaky", "bag-of-words")
    assert sorted(test) == sorted(given)
    note = leak_note(scored, "leaky")
    assert "32 of the 112 test examples" in note
    assert "1 as repeats, 30 with other turns of their dialog, 1 as near" in note


def test_an_id_in_two_splits_is_a_leak_unless_the_ids_start_anew(tmp_path):
    train = without_greeting(single_turns("conv_id", 100), "train")
    test = without_greeting(single_turns("conv_id", 20), "test")
    scattered = [row | {"conv_id": 10 * row["conv_id"] + 3} for row in test]
    files = {"anew": train + test, "shared": train + scattered}
    result = run(tmp_path, files, "majority", dry_run=True)
    assert not leak_note(result, "anew")
    assert "80 with other turns" in leak_note(result, "shared")


def test_the_score_on_unseen_dialogs_stands_beside_the_whole_score(scored):
    rows = scored.predictions(task="leaky", model="bag-of-words")
    own = {row["turns"][1] for row in leaky()[:-3] if row["call"] < 10}
    unseen = rows[
        [not own.isdisjoint([*h, t]) for h, t in zip(rows.history, rows.text, strict=True)]
    ]
    expected = 100 * (unseen.label == unseen.predicted).mean()
    cell = "model == 'bag-of-words' and task == 'leaky'"
    assert len(unseen) == 80
    assert scored.results.query(cell).test_unseen.item() == pytest.approx(expected)
    assert scored.summary.query(cell).mean_unseen.item() == pytest.approx(expected)
    assert scored.results.query(cell).test_accuracy.item() > expected
