"""What makes a comparison unfair before any training. The plan and the report both say it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sweeper.inputs.pinned import Reading

UNLIKE = (
    "A difference between them may come from the separators or the chat template, and not from the "
    "weights. Set `format: plain` to give every model the same text."
)
IMBALANCED = (
    "Accuracy mostly reflects the commonest class. Set `metric: macro_f1` or `metric: mcc`, and "
    "`probe: {class_weight: balanced}` to train for it."
)


def unlike_readers(readings: Mapping[str, Reading]) -> str | None:
    """The models in groups that read alike, if there are several such groups."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for model, reading in readings.items():
        groups.setdefault(reading.marks, []).append(model)
    return " against ".join(map(", ".join, groups.values())) if len(groups) > 1 else None


def foreign_separators(by_model: Mapping[str, str | None]) -> Iterator[str]:
    for separator in dict.fromkeys(filter(None, by_model.values())):
        models = ", ".join(model for model, own in by_model.items() if own == separator)
        yield (
            f"The perplexity of {models} is measured with {separator}. That is too high for a "
            "model that was not trained on dialogs in this form; set `format: plain`."
        )


def percent(share: float) -> str:
    """The share with two digits, or with more where two would round it to 100%."""
    return f"{100 * share:.{2 if share < 0.995 else 5}g}%"


def imbalance(labels: Iterable[str]) -> str | None:
    """A description of the class imbalance, or None if there is little.

    It counts if one class has at least a third of the examples, and three times as many as another.
    """
    sizes = Counter(labels)
    (common, most), (rare, fewest) = sizes.most_common()[0], sizes.most_common()[-1]
    if 3 * most < sizes.total() or most < 3 * fewest:
        return None
    shares = (percent(size / sizes.total()) for size in (most, fewest))
    return "{} of the test examples are `{common}` and {} are `{rare}`".format(
        *shares, common=common, rare=rare
    )
