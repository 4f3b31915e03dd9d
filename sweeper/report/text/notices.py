"""What a reader should know beside the figures, in one form for the plan, terminal and report.

`fairness.py`, `caveats.py` and `checks.py` find the cases, and name each notice by its key here.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sweeper.report.text.wording import listed
from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import grouped

Level = Literal["caveat", "serious", "warning"]
MOST_KEYS = 6


class Case(NamedTuple):
    text: str
    cells: tuple[Coordinates, ...] = ()
    keys: tuple[str, ...] = ()  # those that hold it back, as `--set` takes them
    is_of_training: bool = False  # it concerns the dialog training of these cells' model


class Notice(NamedTuple):
    level: Level
    title: str
    remedy: str
    cases: tuple[Case, ...] = ()

    def __str__(self) -> str:
        return f"{self.title}: {'; '.join(case.text for case in self.cases)}. {self.remedy}".strip()


Found = Iterator[tuple[str, Case]]  # each with the key of its notice

# The results are not those of a full run. These stand with every table.
_CAVEATS = {
    "synthetic": ("The data is synthetic", "Its results say nothing about real dialogs."),
    "partial": ("The data is partial", "The files do not have the publisher's counts."),
    "limited": ("The data is limited to a sample", ""),
    "sampled_corpus": ("Dialog training or scoring used a sample of the corpus", ""),
    "rehearsal": ("The run had a --limit", ""),
    "overridden": ("Settings were overridden", ""),
    "cut_decoder": ("A decoder was cut", ""),
    "separator": (
        "A perplexity is measured with an unfamiliar separator",
        "It is too high for a model that was not trained on dialogs in this form. Set `format: "
        "plain`.",
    ),
}
# A figure cannot be taken at face value. The terminal and the page show these.
# In a remedy, {} stands for the keys that its cases name.
_SERIOUS = {
    "perplexity": (
        "A perplexity is above the vocabulary's size",
        "Guessing every token would do better. Fix {}.",
    ),
    "unknown": (
        "Most tokens are unknown to a model",
        "Its perplexity is that of predicting the unknown token. Fix {}.",
    ),
    "readers": (
        "Compared models read the text differently",
        "A difference may come from the separators or the chat template, and not from the weights. "
        "Set `format: plain` to give every model the same text.",
    ),
    "one_prediction": (
        "A best probe predicts one class",
        "Its score only reflects that class's share. Set `probe.class_weight: balanced`.",
    ),
    "one_label": (
        "A test split has one class",
        "It cannot show that classes are told apart. Get more test examples through {}.",
    ),
    "negatives": (
        "Too few negatives to show 1% false alarms",
        "That takes 300 to set the threshold, and 300 to test it. Add examples, or set "
        "`metric: auroc`.",
    ),
    "mostly_seen": (
        "Most test examples occur in training",
        "The score measures memorization. Split the `file` so that each dialog is on one side.",
    ),
    "mostly_new_labels": (
        "Most test labels never occur in training",
        "No probe can predict them. Spell the labels alike in all splits, or get more training "
        "examples through {}.",
    ),
}
# A reviewer would raise these. The page shows them.
_WARNINGS = {
    "diverged": ("A training diverged", "It is in no mean, and its cell is unfinished. Lower {}."),
    "edge": (
        "The best setting is at the edge of the search",
        "A better one may lie outside. Add values beyond it to {}; only those will run.",
    ),
    "cap": (
        "The best epoch is the last one allowed",
        "Training was still improving, so the figure may be too low. Raise {}.",
    ),
    "unjudged": (
        "A difference cannot be judged",
        "One seed or one test dialog gives no interval. Raise `seeds`, or add dialogs.",
    ),
    "truncated": (
        "Inputs were truncated",
        "They lost their oldest tokens. Raise `scratch.positions` for a model that is trained "
        "here, or lower the `context` of a task's file.",
    ),
    "seen": (
        "Test examples occur in training",
        "They can be answered from memory. Quote the figure for unseen examples too, or split the "
        "`file` so that each dialog is on one side.",
    ),
    "new_labels": (
        "Test labels never occur in training",
        "No probe can predict them. Get more training examples through {}.",
    ),
    "first_turns": (
        "Only some perplexities include first turns",
        "They are measured on other text than the rest, so they cannot be compared. Give all "
        "models the same `finetune.first_turns`.",
    ),
    "case": (
        "Only some tokenizers lose case",
        "Their models predict an easier text, which flatters their fit. Set `words.keep_case: "
        "true` for models trained from scratch, and `correlate: false` on others.",
    ),
    "one_training": (
        "A compared model was trained only once",
        "The intervals leave out the luck of that training. Set `finetune.seeds` to 3 or more.",
    ),
}
NOTICES = {
    **{key: Notice("caveat", *texts) for key, texts in _CAVEATS.items()},
    **{key: Notice("serious", *texts) for key, texts in _SERIOUS.items()},
    **{key: Notice("warning", *texts) for key, texts in _WARNINGS.items()},
}


def notices(found: Iterable[tuple[str, Case]]) -> list[Notice]:
    """The notices that have a case, in the order above. Cases of one text become one."""
    by_key = grouped(found, lambda each: each[0])
    return [
        _filled(NOTICES[key], tuple(_merged(case for _, case in by_key[key])))
        for key in sorted(by_key, key=list(NOTICES).index)
    ]


def _filled(notice: Notice, cases: tuple[Case, ...]) -> Notice:
    keys = listed((f"`{key}`" for case in cases for key in case.keys), MOST_KEYS)
    return notice._replace(cases=cases, remedy=notice.remedy.format(keys))


def _merged(cases: Iterable[Case]) -> Iterator[Case]:
    for alike in grouped(cases, lambda case: case.text).values():
        cells = dict.fromkeys(at for case in alike for at in case.cells)
        yield alike[0]._replace(cells=tuple(cells))
