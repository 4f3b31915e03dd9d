"""The findings on whether a model uses a label when it replies."""

from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.stats.merged import Subject

LIMITS = (
    "This shows only whether the first words of a reply depend on what is linear about the label "
    "in the turn's states. Whatever goes with the label, such as a question mark, is erased with "
    "it, and no verdict says that a label is not used."
)


def use_findings(analysis: Analysis) -> Iterator[str]:
    for use in analysis.uses:
        model = wording.short_name(Subject(use.model, use.dialog_training), analysis)
        yield " ".join([*_verdict(model, use.task, use.figures), *_erasure(use.figures)])
    if analysis.uses:
        yield LIMITS


def _nats(name: str, figures: Mapping[str, Any]) -> str:
    bounds = wording.interval(figures[f"{name}_low"], figures[f"{name}_high"], ".3f")
    return f"{figures[name]:.3f} nats (95% interval {bounds})"


def _verdict(model: str, task: str, figures: Mapping[str, Any]) -> Iterator[str]:
    preference, removed = _nats("preference", figures), _nats("removed", figures)
    if figures["verdict"] == "replies do not differ":
        yield f"To {model}, the replies in {task} do not differ by label, so no use can show."
        yield f"It prefers those that follow a turn's own class by {preference}."
        return
    if figures["verdict"] == "used":
        yield f"{model} uses the label of {task} when it replies."
    else:
        yield f"There is no evidence that {model} uses the label of {task} when it replies."
    yield f"It prefers the replies that follow a turn's own class by {preference}."
    yield f"Erasing the label removes {removed} more of that than erasing permuted labels does."
    if figures["verdict"] != "used":
        most = max(0, figures["removed_high"])
        yield f"So a use of up to {most:.3f} nats could have been missed."


def _erasure(figures: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"On turns that the eraser never saw, a new linear probe has a balanced accuracy of "
        f"{figures['read']:.1f} before erasure and {figures['read_erased']:.1f} after it, where "
        f"chance is {figures['chance']:.1f}. A nonlinear one still finds "
        f"{figures['read_erased_nonlinear']:.1f}."
    )
    if figures["read_erased_low"] > figures["chance"]:
        yield "So the erasure is incomplete, and the true use may be larger."
