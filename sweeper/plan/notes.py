"""A plan's remarks: what it leaves out, and what is doubtful in its input."""

import json
from collections.abc import Iterator

from sweeper.plan.plan import Plan
from sweeper.space.schema import Space, unused_by_linear
from trainables.data.builtin.download import published_digest
from trainables.data.builtin.glove import VECTORS
from trainables.data.files.rows import some
from trainables.data.records import dialog_of, turns_of
from trainables.models.text.questions import asked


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
    yield from (f"Note: {note}" for note in dict.fromkeys(_unused_by_probes(plan)))
    unscored = [s.name for s in plan.subjects if inputs.scoring_corpus(s.spec) is None]
    if unscored and inputs.space.corpus:
        yield f"Left out for {', '.join(unscored)}: no perplexity, which needs a decoder."
    for name in dict.fromkeys(data.name for data in inputs.prepared.values() if data.partial):
        yield f"Note: the files of {name} are partial; its counts are not the publisher's."
    every = [*inputs.prepared.values(), *inputs.transfers.values()]
    for note in dict.fromkeys(note for data in every for note in data.notes):
        yield f"Note: {note}"
    yield from dict.fromkeys(_questions(plan))
    yield from _on_use(plan)
    yield from (f"Note: {loss}" for loss in inputs.losses)
    for name, vectors in inputs.vectors.items():
        if vectors.identity != published_digest(VECTORS[name]):
            yield f"Note: the file of {name} is not the publisher's, and may lack words."


def _on_use(plan: Plan) -> Iterator[str]:
    inputs = plan.inputs
    if inputs.space.use and (
        mute := [s.name for s in plan.subjects if not inputs.generates(s.spec)]
    ):
        yield f"Left out for {', '.join(mute)}: no `use`, which needs a model that generates."
    for task, found in inputs.replied.items():
        if found.lacking:
            yield f"Left out for {task}: no `use`, since {found.lacking}."
        elif found.left_out:
            rare = some(found.left_out, 8)
            yield f"Note: these classes of {task} are too rare for `use`: {rare}."


def _questions(plan: Plan) -> Iterator[str]:
    for task in (cell.trained_on for cell in plan.cells if cell.method.reads == "answers"):
        [prompt] = turns_of(asked(dialog_of(["..."]), plan.inputs.question_of(task).text))
        yield (
            f"Note: on {task.name}, `zero-shot` asks {json.dumps(prompt, ensure_ascii=False)}. The "
            "task's key `question` changes that."
        )


def _unused_by_probes(plan: Plan) -> Iterator[str]:
    space, cells = plan.inputs.space, [cell for cell in plan.cells if cell.subject]
    if cells and not any(cell.method.searches for cell in cells):
        yield from unused_by_linear(space.search, space.probe)
    for entry in (entry for entry in space.methods if entry.name == "linear"):
        yield from unused_by_linear(entry.search, entry.probe)
    for cell in (cell for cell in cells if cell.task.folds and cell.method.searches):
        for key in cell.search.model_dump(
            include={"prune", "sampler", "seeds"}, exclude_defaults=True
        ):
            yield f"`search.{key}` has no effect under the folds of {cell.at.task}."
    for task in (
        t for t in space.tasks if any(c.task.folds and c.at.task == t.name for c in cells)
    ):
        if {task.limit.validation, task.limit.test} - {task.limit.train, None}:
            yield f"only `limit.train` limits {task.name}, which is cross-validated."


def _without_effect(space: Space) -> Iterator[str]:
    """Keys that change nothing. They are not refused, since stored spaces may have them."""
    for stage in ("pretrain", "finetune"):
        if getattr(space, stage) and not any(stage in model.stages for model in space.models):
            yield f"the shared `{stage}` is unused; a model opts in with `{stage}: {{}}`."
    for task in (task for task in space.tasks if space.mdl and task.target != "classes"):
        yield f"`mdl` has no effect on `{task.name}`; it is for a task with classes."
    if space.scratch and not any(model.scratch for model in space.models):
        yield "the shared `scratch` is unused, since no model is trained from scratch."
    for model in (model for model in space.models if not model.path):
        keys = {"separator", "revision", "trust_remote_code"}
        for key in model.model_dump(include=keys, exclude_defaults=True):
            yield f"`{key}` has no effect on `{model.name}`; it is for a model with a `path`."
    for data in (data for data in (*space.tasks, space.corpus) if data and data.is_built_in):
        for key in data.model_dump(include={"columns", "encoding"}, exclude_defaults=True):
            yield f"`{key}` has no effect on `{data.name}`, which is built in."
