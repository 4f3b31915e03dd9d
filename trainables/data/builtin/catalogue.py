"""The built-in tasks and corpora. A new one is a file beside this one and a line here."""

from trainables.data.builtin.dailydialog import ACT, DAILYDIALOG, EMOTION, TOPIC
from trainables.data.builtin.dnli import DNLI
from trainables.data.builtin.multiwoz import MULTIWOZ
from trainables.data.builtin.scenariosa import SCENARIOSA, SCENARIOSA_TURNS
from trainables.data.builtin.sgd import SGD
from trainables.data.builtin.snips import SNIPS
from trainables.data.builtin.synthetic import SYNTHETIC, SYNTHETIC_INTENT, SYNTHETIC_TOPIC
from trainables.data.builtin.trec import TREC
from trainables.data.builtin.wikitext import WIKITEXT_2, WIKITEXT_103
from trainables.data.builtin.wnli import WNLI
from trainables.data.records import Dataset, Splits

_OF_THE_PAPERS = (TREC, DNLI, MULTIWOZ, SGD, SNIPS, WNLI, SCENARIOSA, SCENARIOSA_TURNS, TOPIC)
_FURTHER = (ACT, EMOTION, SYNTHETIC_INTENT, SYNTHETIC_TOPIC)
TASKS = {task.name: task for task in _OF_THE_PAPERS + _FURTHER}
CORPORA = {corpus.name: corpus for corpus in (DAILYDIALOG, WIKITEXT_103, WIKITEXT_2, SYNTHETIC)}


def is_partial(dataset: Dataset, splits: Splits) -> bool:
    """Whether the splits' sizes differ from the publisher's.

    Call it before or after `complete`, but before any limit.
    """
    sizes = {split: len(examples) for split, examples in splits.items()}
    if "validation" not in dataset.counts:
        sizes["train"] += sizes.get("validation", 0)
    return not all(
        count * (1 - dataset.slack) <= sizes.get(split, 0) <= count
        for split, count in dataset.counts.items()
    )
