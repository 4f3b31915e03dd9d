"""What a reader should know beside the figures, in one form for the plan, terminal and report.

`fairness.py`, `caveats.py` and `checks.py` find the cases, and name each notice by its key here.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import grouped

Level = Literal["caveat", "serious", "warning"]


class Case(NamedTuple):
    text: str
    cells: tuple[Coordinates, ...] = ()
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
    "rehearsal": ("This is a rehearsal", ""),
    "overridden": ("Settings were overridden", ""),
    "cut_decoder": ("A decoder was cut", ""),
    "separator": (
        "A perplexity is measured with an unfamiliar separator",
        "It is too high for a model that was not trained on dialogs in this form. Set `format: "
        "plain`.",
    ),
}
# A figure cannot be taken at face value. The terminal and the page show these.
_SERIOUS = {
    "perplexity": (
        "A perplexity is above the vocabulary's size",
        "Guessing every token at random would do better. Check the model's `path`, `tokenizer` and "
        "`separator`, and `finetune.search.learning_rate`.",
    ),
    "unknown": (
        "Most tokens are unknown to a model",
        "Its perplexity is that of predicting the unknown token. Check that the model's "
        "`tokenizer` suits the language, or raise its `vocabulary`.",
    ),
    "readers": (
        "Compared models read the text differently",
        "A difference between them may come from the separators or the chat template, and not from "
        "the weights. Set `format: plain` to give every model the same text.",
    ),
    "one_prediction": (
        "A probe predicts one class",
        "Its score only reflects that class's share of the test split. Give it more training data "
        "or, if it is trained by Adam, a higher `probe.max_epochs`.",
    ),
    "majority": (
        "A probe is no better than majority",
        "It shows nothing about the representation. Before you conclude that the model lacks the "
        "information, try more training data, and other `methods` and `representations`.",
    ),
    "one_label": (
        "A test split has one class",
        "Accuracy on it does not show that classes are told apart. Raise the task's `limit`, or "
        "put more test data in its `file`.",
    ),
    "negatives": (
        "Too few negatives to show 1% false alarms",
        "That takes 300 of them in the data that sets the threshold, and 300 in the test data. Add "
        "examples, or set `metric: auroc`.",
    ),
    "mostly_seen": (
        "Most test examples occur in training",
        "The figures measure memorization. Quote the score on unseen examples, or split the task's "
        "`file` so that each dialog is on one side.",
    ),
    "mostly_new_labels": (
        "Most test labels never occur in training",
        "The accuracy is mostly errors that no probe could avoid. Check that the splits in the "
        "task's `file` spell their labels alike.",
    ),
}
# A reviewer would raise these. The page shows them.
_WARNINGS = {
    "diverged": (
        "A replicate diverged",
        "It is in no mean, and its cell is unfinished. Lower `search.learning_rate`.",
    ),
    "edge": (
        "The winner is at the edge of the grid",
        "A better point may lie outside. Add values to `search.learning_rate` or `search.dropout`, "
        "or for dialog training to `finetune.search`. Only the new points will run.",
    ),
    "cap": (
        "The best epoch is the last one allowed",
        "Training was still improving, so the figure may be too low. Raise `probe.max_epochs`, or "
        "for dialog training `finetune.epochs`.",
    ),
    "star": (
        "A gap is inside the noise",
        "It has a star, which sees only the noise of seeds, but other test dialogs could reverse "
        "it. Do not quote the star. More `seeds`, or a higher `limit` of the task, narrow the "
        "interval.",
    ),
    "unjudged": (
        "A gap has no verdict",
        "Its noise cannot be measured from one seed or one test dialog. Raise `seeds`, or give the "
        "task more dialogs.",
    ),
    "truncated": (
        "Inputs were truncated",
        "These examples lost their oldest tokens to the model's position limit. A model that is "
        "trained here takes more with `scratch.positions`. For a file with a row per turn, a lower "
        "`context` gives all models the same text.",
    ),
    "seen": (
        "Test examples occur in training",
        "They can be answered from memory, which flatters the figures. Quote `mean_unseen` beside "
        "a task's score, and `perplexity_unseen` for a corpus, or remove them from your own "
        "`file`. A built-in dataset keeps its publisher's splits.",
    ),
    "new_labels": (
        "Test labels never occur in training",
        "No probe can predict them, and they count as errors. Raise the task's `limit`, or add "
        "training examples of them to its `file`.",
    ),
    "tokenizers": (
        "Perplexities come from different tokenizers",
        "They cannot be compared. Quote bits per byte, which is the column `bits_per_byte`.",
    ),
    "first_turns": (
        "Only some perplexities include first turns",
        "They are measured on other text than the rest, so neither they nor their bits per byte "
        "can be compared or correlated with it. Give all models the same `finetune.first_turns`.",
    ),
    "lossy": (
        "A tokenizer loses case or words",
        "Its model predicts an easier text, which flatters both measures of fit. Raise the "
        "`vocabulary` of a model that is trained here, or set `correlate: false` on it.",
    ),
    "one_training": (
        "A dialog model was trained only once",
        "Replicates vary the probe alone, so a comparison between models rests on one training run "
        "each. With `finetune.seeds` at 3 or more, differences cover the noise of training too. A "
        "correlation gains nothing from seeds, only from more models.",
    ),
    "reversed": (
        "A pooled correlation and its groups differ in sign",
        "It reflects the gap between scratch and pretrained models. Quote the groups, or set "
        "`correlate: false` on the models of one of them.",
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
        NOTICES[key]._replace(cases=tuple(_merged(case for _, case in by_key[key])))
        for key in sorted(by_key, key=list(NOTICES).index)
    ]


def _merged(cases: Iterable[Case]) -> Iterator[Case]:
    for alike in grouped(cases, lambda case: case.text).values():
        cells = dict.fromkeys(at for case in alike for at in case.cells)
        yield alike[0]._replace(cells=tuple(cells))
