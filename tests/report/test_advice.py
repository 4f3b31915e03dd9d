"""Each warning goes once its advice is followed, in a sweep that really runs."""

import pytest
from inline import collect, finish, plan_of
from spaces import MODEL, space

from sweeper.report.analysis import Analysis
from sweeper.report.text.checks import warnings
from sweeper.report.text.notices import NOTICES

OTHER = MODEL | {"name": "other", "scratch": MODEL["scratch"] | {"width": 4}}
LINEAR = {"methods": ["linear"], "search": {}, "probe": {}}
CAPPED = {"name": "mlp", "probe": {"max_epochs": 1}}
TRAINED = "models.tiny.finetune"


def tiny(**changes):
    return LINEAR | {"models": [MODEL | changes]}


def tuned(**changes):
    return MODEL["finetune"] | changes


def rows(split, labels, word=None):
    """The first word gives the label away, unless it is given."""
    return [f"{word or label} thing {split} {n},{label},{split}" for n, label in enumerate(labels)]


TEN = "abcdefghij"
SOUND = rows("train", "ab" * 20) + rows("validation", "ab" * 5)
TEST = rows("test", "ab" * 5)
COPIES = [row.replace(",train", ",test") for row in SOUND[:12]]
FILES = {
    "sound": SOUND + TEST,
    "one_label": SOUND + rows("test", "a" * 10),
    "seen": SOUND + TEST + COPIES[:2],
    "mostly_seen": SOUND + TEST + COPIES,
    "mostly_new_labels": SOUND + rows("test", "ab" + "cd" * 4),
    "many": rows("train", TEN * 6) + rows("validation", TEN * 2) + rows("test", TEN * 2),
    "uneven": [
        f"{'yes' if n % 10 < 4 else 'no'} {split}{n},{'b' if n % 10 == 0 else 'a'},{split}"
        for split in ("train", "validation", "test")
        for n in range(60)
    ],
}


def task(file, **keys):
    return tiny() | {"tasks": [{"name": "t", "file": f"{file}.csv", **keys}]}


# A warning, a space that earns it, the key that its advice names, and the change that follows it.
ADVICE = [
    (
        "perplexity",
        tiny(finetune=tuned(epochs=10, search={"learning_rate": 3})),
        f"{TRAINED}.search.learning_rate",
        0.01,
    ),
    ("unknown", tiny(vocabulary=4), "models.tiny.vocabulary", 1000),
    (
        "one_prediction",
        task("uneven", metric="accuracy") | {"words": {"min_count": 5}},
        "probe.class_weight",
        "balanced",
    ),
    ("one_label", task("one_label"), "tasks.t.file", "sound.csv"),
    ("negatives", task("sound") | {"metric": "recall_at_1"}, "metric", "auroc"),
    ("seen", task("seen"), "tasks.t.file", "sound.csv"),
    ("mostly_seen", task("mostly_seen"), "tasks.t.file", "sound.csv"),
    ("mostly_new_labels", task("mostly_new_labels"), "tasks.t.file", "sound.csv"),
    ("new_labels", task("many", limit={"train": 12}), "tasks.t.limit", 60),
    (
        "edge",
        {
            "search": {"learning_rate": [1e-7, 1e-6, 3e-2], "dropout": 0},
            "probe": {"max_epochs": 30},
        },
        "search.learning_rate",
        [1e-7, 1e-6, 3e-2, 1e30],
    ),
    ("cap", {"methods": [CAPPED]}, "methods.mlp.probe.max_epochs", 200),
    (
        "cap",
        tiny(finetune=tuned(patience=1, search={"learning_rate": 0.05})),
        f"{TRAINED}.epochs",
        100,
    ),
    ("unjudged", {"seeds": 1, "representations": ["embeddings", "states"]}, "seeds", 2),
    (
        "truncated",
        tiny(scratch=MODEL["scratch"] | {"positions": 8}),
        "models.tiny.scratch.positions",
        512,
    ),
    (
        "first_turns",
        LINEAR | {"models": [MODEL | {"finetune": tuned(first_turns=True)}, OTHER]},
        f"{TRAINED}.first_turns",
        False,
    ),
    ("one_training", LINEAR | {"models": [MODEL, OTHER]}, "finetune.seeds", 3),
]


@pytest.fixture(scope="module")
def remedies(tmp_path_factory):
    """The sweeps share a store, and so most of their jobs."""
    folder = tmp_path_factory.mktemp("advice")
    for name, lines in FILES.items():
        (folder / f"{name}.csv").write_text("\n".join(["text,label,split", *lines]))

    def run(keys, *overrides, limit=None, diverges=False):
        with pytest.MonkeyPatch.context() as patched:
            patched.chdir(folder)
            plan = plan_of(space(folder, **keys), folder / "out", overrides, limit)
        finish(plan)
        if diverges:  # as one seed may, where the search's own did not
            [(_, job), _] = plan.cells[0].replicates
            plan.results.store.put(job.key, {"diverged": True, "curve": [], "seconds": 0})
            plan = plan_of(space(folder, **keys), folder / "out")
        found = warnings(Analysis(collect(plan)), "serious", "warning")
        titles = {notice.title: key for key, notice in NOTICES.items()}
        return {titles[notice.title]: notice.remedy for notice in found}

    return run


@pytest.mark.parametrize(("warning", "keys", "key", "value"), ADVICE, ids=[a[0] for a in ADVICE])
def test_a_warning_goes_with_its_advice(remedies, warning, keys, key, value):
    remedy = remedies(keys)[warning]
    general = key.removeprefix("models.tiny.").removeprefix("tasks.t.")
    [named] = {f"`{each}" for each in (key, general) if f"`{each}" in remedy}
    assert named not in remedies(keys, f"{key}={value}").get(warning, "")


def test_the_flag_is_named_where_it_is_the_limit_that_holds(remedies):
    keys = task("many", limit=50)
    assert "`--limit`" in remedies(keys, limit=12)["new_labels"]
    assert "new_labels" not in remedies(keys, limit=50)


def test_a_lower_learning_rate_replaces_a_training_that_diverged(remedies):
    keys = {"search": {"learning_rate": 0.5, "dropout": 0}}
    assert "Lower `search.learning_rate`" in remedies(keys, diverges=True)["diverged"]
    assert "diverged" not in remedies(keys, "search.learning_rate=0.01")


def test_a_scratch_model_keeps_case_as_a_pretrained_one_does(remedies, checkpoint):
    cased = {"name": "cased", "path": str(checkpoint("llama")), "correlate": True}
    keys = LINEAR | {"models": [MODEL, cased]}
    assert "`words.keep_case: true`" in remedies(keys)["case"]
    assert "case" not in remedies(keys, "words.keep_case=true")


def test_every_warning_has_its_advice_followed():
    tested = {"case", "diverged", "readers"}  # above, and in tests/run/test_comparing.py
    every = {key for key, notice in NOTICES.items() if notice.level != "caveat"}
    assert tested | {warning for warning, *_ in ADVICE} == every
