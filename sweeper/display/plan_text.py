"""A plan in words: what is to be done, and what could not be."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweeper.plan import memory
from sweeper.plan.forecast import Tally, disk_left
from sweeper.plan.plan import Plan
from sweeper.report.text import fairness
from sweeper.report.text.wording import duration
from sweeper.results.outcome import Outcome
from sweeper.results.record import filled
from sweeper.results.recording import record_of

TOO_LONG_WITHOUT_A_GPU = 48 * 3600  # seconds of one worker
CAUSES_SHOWN = 10


def lines(plan: Plan, tallies: Mapping[str, Tally], workers: int, *, gpu: bool) -> Iterator[str]:
    inputs = plan.inputs
    done, left = (sum(getattr(t, part) for t in tallies.values()) for part in ("done", "left"))
    yield f"{inputs.name}: {len(plan.cells)} cells, {done + left:,} jobs, {done:,} of them reused"
    if left:
        for stage, tally in tallies.items():
            if tally.left or tally.done:
                yield f"  {stage:<10} {tally.left:>6,} to run {tally.done:>6,} reused"
    yield from _readings(plan)
    yield from fairness.plan_notes(filled(record_of(plan), plan.results))
    if not left:
        return
    seconds = sum(tally.seconds_left for tally in tallies.values())
    device = "GPU" if gpu else "CPU"
    yield (
        f"Rough estimate: {duration(seconds)} of {device} time in {inputs.precision} "
        f"({duration(seconds / workers)} with {workers} at a time), "
        f"{disk_left(tallies) / 1e9:.1f} GB of disk"
    )
    if use := tallies["use"].seconds_left:
        yield f"Of that, measuring use takes about {duration(use)}."
    yield from _memory(plan, gpu=gpu)
    if not gpu and seconds > TOO_LONG_WITHOUT_A_GPU:
        yield (
            "This is a paper-sized space and there is no GPU here. "
            "Try --space laptop, or rehearse this one with --limit 8 and a search of one point."
        )


def _memory(plan: Plan, *, gpu: bool) -> Iterator[str]:
    needs = list(memory.needs(plan, lambda _: gpu))
    if peaks := memory.highest(needs):
        each = (f"{peak / 1e9:.1f} GB for {memory.NAMES[kind]}" for kind, peak in peaks.items())
        yield f"Peak {'GPU ' if gpu else ''}memory of one job: about {', '.join(each)}"
    for model in dict.fromkeys(need.model for need in needs if need.peak.batch is None):
        yield f"`{model}` will need more, since its batches cannot be counted without running it."


def _readings(plan: Plan) -> Iterator[str]:
    if readings := plan.inputs.readings:
        yield "One example, as each model reads it:"
    for model, reading in readings.items():
        yield f"  {model}: {json.dumps(reading.text, ensure_ascii=False)}"


def effort(plan: Plan, seconds: float, workers: int) -> str:
    """A line on how busy the workers were. Starting Ray and importing count as idle time."""
    jobs = (job for key, job in plan.finished_jobs().items() if key in plan.results.fresh)
    work = sum(plan.results[job]["seconds"] for job in jobs)
    return (
        f"{duration(work)} of work in {duration(seconds)}: with room for {workers} at a time, "
        f"the workers were {work / seconds / workers:.0%} busy."
    )


def failures(outcome: Outcome, log: Path) -> Iterator[str]:
    """A line for each cause, however many cells it has cost."""
    victims: dict[str, list[str]] = defaultdict(list)
    for cell in outcome.cells:
        if cell.reason:
            victims[cell.reason].append(" / ".join(cell.coordinates))
    for model in outcome.models:
        if model.reason and model.model_seed == 0:
            victims[model.reason].append(f"the perplexity of {model.name}")
    for use in outcome.uses:
        if use.reason:
            victims[use.reason].append(f"the use of {use.task} by {use.model}")
    for cause, names in list(victims.items())[:CAUSES_SHOWN]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"Incomplete: {names[0]}{more}: {cause}"
    if victims:
        yield f"Every failure and its traceback is in {log}"
