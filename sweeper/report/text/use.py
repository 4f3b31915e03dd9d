"""The findings on whether a model uses a label when it replies."""

from collections.abc import Iterator, Mapping
from typing import Any

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.results.outcome import UseOutcome
from sweeper.stats.merged import Subject

NEVER_UNUSED = "This test can show that a label is used, but never that it is not."
LIMITS = (
    "Only what is linear about the label is erased, with whatever goes with it, such as a question "
    "mark. Only the first words of a reply are scored. A lead of 0.1 nats makes them about 10% "
    "more likely."
)
VERDICTS = {
    "used": "{model} uses the label of {task} when it replies.",
    "no evidence": "There is no evidence that {model} uses the label of {task} when it replies.",
    "replies do not differ": "Whether {model} uses the label of {task} cannot be seen, because it "
    "shows no clear preference for the replies that fit the label.",
}


def model_of(use: UseOutcome, analysis: Analysis) -> str:
    return wording.short_name(Subject(use.model, use.dialog_training), analysis)


def _verdict(use: UseOutcome, analysis: Analysis) -> str:
    return VERDICTS[use.figures["verdict"]].format(model=model_of(use, analysis), task=use.task)


def use_headline(analysis: Analysis) -> str:
    uses = analysis.uses
    if len(uses) == 1:
        return _verdict(uses[0], analysis)
    if used := sum(use.figures["verdict"] == "used" for use in uses):
        return (
            f"The model uses the label when it replies in {used} of the {len(uses)} cases tested."
        )
    return (
        f"None of the {len(uses)} cases tested shows that the model uses the label when it replies."
    )


def use_findings(analysis: Analysis) -> Iterator[str]:
    for use in analysis.uses:
        verdict = [_verdict(use, analysis)] if analysis.uses[1:] else []  # one is the headline
        yield " ".join([*verdict, *_measures(use.figures), *_erasure(use.figures)])
    if analysis.uses:
        yield LIMITS


def _nats(name: str, figures: Mapping[str, Any]) -> str:
    bounds = wording.interval(figures[f"{name}_low"], figures[f"{name}_high"], ".3f")
    return f"{figures[name]:.3f} nats (95% interval {bounds})"


def _measures(figures: Mapping[str, Any]) -> Iterator[str]:
    preference = _nats("preference", figures)
    yield f"It prefers the replies that follow a turn's own class by {preference}."
    if figures["verdict"] != "replies do not differ":
        removed = _nats("removed", figures)
        yield f"Erasing the label removes {removed} more of that than erasing permuted labels does."


def _erasure(figures: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"On turns that the eraser never saw, a new linear probe has a balanced accuracy of "
        f"{figures['read']:.1f} before erasure and {figures['read_erased']:.1f} after it, where "
        f"chance is {figures['chance']:.1f}. A nonlinear one still finds "
        f"{figures['read_erased_nonlinear']:.1f}."
    )
    if figures["read_erased_low"] > figures["chance"]:
        yield "So the erasure is incomplete, and the true use may be larger."
