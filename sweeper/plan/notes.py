"""A plan's remarks: what it leaves out, and what is doubtful in its input."""

from collections.abc import Iterator

from sweeper.plan.plan import Plan
from sweeper.space.schema import Space
from trainables.data.builtin.download import published_digest
from trainables.data.builtin.glove import VECTORS


def of(plan: Plan) -> Iterator[str]:
    inputs = plan.inputs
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
    yield from (f"Note: {loss}" for loss in inputs.losses)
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
