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
from sweeper.results.collect import collect
from sweeper.space.schema import Space
from trainables.data.builtin.download import published_digest
from trainables.data.builtin.glove import VECTORS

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
    yield from notes(plan)
    if not left:
        return
    seconds = sum(tally.seconds_left for tally in tallies.values())
    device = "GPU" if gpu else "CPU"
    yield (
        f"Rough estimate: {duration(seconds)} of {device} time in {inputs.precision} "
        f"({duration(seconds / workers)} with {workers} at a time), "
        f"{disk_left(tallies) / 1e9:.1f} GB of disk"
    )
    if peaks := memory.highest(memory.needs(plan, lambda _: gpu)):
        each = (f"{peak / 1e9:.1f} GB for {memory.NAMES[kind]}" for kind, peak in peaks.items())
        yield f"Peak {'GPU ' if gpu else ''}memory of one job: about {', '.join(each)}"
    if not gpu and seconds > TOO_LONG_WITHOUT_A_GPU:
        yield (
            "This is a paper-sized space and there is no GPU here. "
            "Try --space laptop, or rehearse this one with --limit 8 and a search of one point."
        )


def _readings(plan: Plan) -> Iterator[str]:
    if readings := plan.inputs.readings:
        yield "One example, as each model reads it:"
    for model, reading in readings.items():
        yield f"  {model}: {json.dumps(reading.text, ensure_ascii=False)}"


def notes(plan: Plan) -> Iterator[str]:
    inputs = plan.inputs
    yield from fairness.plan_notes(collect(plan))
    if inputs.folder_note:
        yield f"Note: {inputs.folder_note}"
    for name, checkpoint in inputs.checkpoints.items():
        if checkpoint.lacks:
            yield (
                f"Note: {checkpoint.path} has no {checkpoint.lacks}, so `{name}` is planned from "
                "its configuration and cannot run yet."
            )
    yield from (f"Left out for {reason}." for reason in plan.selection.left_out)
    yield from (f"Note: {note}" for note in plan.selection.unmatched)
    yield from (f"Note: {note}" for note in _without_effect(inputs.space))
    unscored = [s.name for s in plan.subjects if inputs.scoring_corpus(s.spec) is None]
    if unscored and inputs.space.corpus:
        yield f"Left out for {', '.join(unscored)}: no perplexity, which needs a decoder."
    for name in dict.fromkeys(data.name for data in inputs.prepared.values() if data.partial):
        yield f"Note: the files of {name} are partial; its counts are not the publisher's."
    for note in dict.fromkeys(note for data in inputs.prepared.values() for note in data.notes):
        yield f"Note: {note}"
    for name, vectors in inputs.vectors.items():
        if vectors.identity != published_digest(VECTORS[name]):
            yield f"Note: the file of {name} is not the publisher's, and may lack words."


def _without_effect(space: Space) -> Iterator[str]:
    """Keys that change nothing. They are not refused, since stored spaces may have them."""
    for stage in ("pretrain", "finetune"):
        if getattr(space, stage) and not any(stage in model.stages for model in space.models):
            yield f"the shared `{stage}` is unused; a model opts in with `{stage}: {{}}`."
    if space.scratch and not any(model.scratch for model in space.models):
        yield "the shared `scratch` is unused, since no model is trained from scratch."
    for model in (model for model in space.models if not model.path):
        keys = {"separator", "revision", "trust_remote_code"}
        for key in model.model_dump(include=keys, exclude_defaults=True):
            yield f"`{key}` has no effect on `{model.name}`; it is for a model with a `path`."
    for data in (data for data in (*space.tasks, space.corpus) if data and data.is_built_in):
        for key in data.model_dump(include={"columns", "encoding"}, exclude_defaults=True):
            yield f"`{key}` has no effect on `{data.name}`, which is built in."


def effort(plan: Plan, seconds: float, workers: int) -> str:
    """A line on how busy the workers were. Starting Ray and importing count as idle time."""
    jobs = (job for key, job in plan.finished_jobs().items() if key in plan.results.fresh)
    work = sum(plan.results[job]["seconds"] for job in jobs)
    return (
        f"{duration(work)} of work in {duration(seconds)}: with room for {workers} at a time, "
        f"the workers were {work / seconds / workers:.0%} busy."
    )


def failures(plan: Plan, log: Path) -> Iterator[str]:
    """A line for each cause, however many cells it has cost."""
    victims: dict[str, list[str]] = defaultdict(list)
    for cell in plan.cells:
        if cell.failure:
            victims[cell.failure].append(" / ".join(cell.at))
    for subject in plan.subjects:
        if subject.models and subject.failure:
            victims[subject.failure].append(f"the perplexity of {subject.name}")
    for cause, names in list(victims.items())[:CAUSES_SHOWN]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"Incomplete: {names[0]}{more}: {cause}"
    if victims:
        yield f"Every failure and its traceback is in {log}"
