"""The whole measurement, for one model and the material of one task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC
from torch import Tensor

from trainables.data.folds import SHARED_TRAINING, folds_of
from trainables.data.records import Example
from trainables.models import replies
from trainables.models.dialog_model import DialogModel
from trainables.models.text.tokens import Source
from trainables.probes import linear, scale
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.problem import Problem
from trainables.probes.target import Classes
from trainables.training import progress
from trainables.use import erasure
from trainables.use.material import HISTORY, LONGEST, STEM_TOKENS, Material
from trainables.use.preference import (
    GROUPS,
    Sample,
    openings_of,
    preference,
    verdict,
    with_interval,
)

FOLDS = 5


def measured(model: DialogModel, material: Material, on: Accelerator) -> dict[str, Any]:
    names = sorted({example.label for example in material.test})
    turns, answers = (_sample(part, names) for part in (material.test, material.replies))
    true, random = _sample(material.fit, names).classes, np.random.default_rng(0)
    labellings = np.stack([true, *(random.permutation(true) for _ in range(GROUPS))])
    with model.autocast(on.mixed_precision), progress.part(0, 1, 3):
        erased = erasure.fitted(model, _prompts(model, material.fit), labellings)

    openings = openings_of(replies.ids_of(model, [reply.turns[0] for reply in material.replies]))
    distinct = {opening: n for n, opening in enumerate(dict.fromkeys(openings))}
    scorer, prompts = replies.Scorer(model, list(distinct)), _prompts(model, material.test)
    # Each group of test turns has a control of its own, so 25 controls cost one pass.
    passes = {
        "clean": None,
        "erased": np.full(len(prompts), erasure.TRUE),
        "control": 1 + turns.groups,
    }
    scores = {name: torch.empty(len(prompts), len(distinct)) for name in passes}
    means = {name: torch.empty(len(prompts), len(erased.erasers[-1].mean)) for name in passes}
    with model.autocast(on.mixed_precision), progress.part(1, 2, 3):
        for done, batch in enumerate(batches := scorer.batches(prompts), 1):
            for name, which in passes.items():
                scores[name][batch] = scorer(prompts, batch, erased.edit(which, means[name]))
            progress.report(done, len(batches), f"replies, batch {done:,} of {len(batches):,}")
    if not all(own.isfinite().all() for own in scores.values()):
        raise ArithmeticError("the model's likelihood of a reply is not a number")

    columns = [distinct[opening] for opening in openings]
    found = {
        name: preference(own[:, columns].numpy(), turns, answers) for name, own in scores.items()
    }
    figures = with_interval("preference", found["clean"])
    figures |= with_interval("removed", found["control"] - found["erased"])
    return {
        "verdict": verdict(figures),
        **figures,
        "removed_by_controls": float(found["clean"][0] - found["control"][0]),
        **_readable(means["clean"], means["erased"], turns, on),
        "chance": 100 / len(names),
        "classes": len(names),
        "turns": len(prompts),
        "replies": len(openings),
        "reply_tokens": float(np.mean(list(map(len, openings)))),
    }


def _sample(examples: Sequence[Example], names: Sequence[str]) -> Sample:
    labels = [example.label for example in examples]
    groups = folds_of(labels, [int(example.group) for example in examples], GROUPS, seed=0)
    return Sample(np.searchsorted(names, labels), groups)


def _prompts(model: DialogModel, examples: Sequence[Example]) -> list[Source]:
    """Only the end of a history is read, which bounds the cost of a turn."""
    room = min(STEM_TOKENS, model.layout.positions // 4)
    prompts = replies.prompts_of(model, [example.dialog for example in examples], room)
    starts = (max(0, prompt.border - HISTORY, len(prompt.ids) - LONGEST) for prompt in prompts)
    return [
        replace(p, ids=p.ids[start:], is_word=p.is_word[start:], border=max(0, p.border - start))
        for p, start in zip(prompts, starts, strict=True)
    ]


def _readable(clean: Tensor, erased: Tensor, turns: Sample, on: Accelerator) -> dict[str, float]:
    """The balanced accuracy of new probes, cross-validated on turns that no eraser has seen."""
    folds, classes = turns.groups % FOLDS, turns.classes
    target = Classes(list(map(str, range(classes.max() + 1))), balanced=True)
    problem = Problem(target, {}, 0, on, load_model=None, learn=None)  # type: ignore[arg-type]
    predicted = {}
    for name, vectors in (("read", clean), ("read_erased", erased)):
        scale.standardize(vectors, scale.moments(vectors))
        data = Labelled(Vectors(vectors, on.device), torch.from_numpy(classes))
        [found] = linear.cross_validate(problem, data, [folds])
        predicted[name] = found.logits.argmax(1).cpu().numpy()
    predicted["read_erased_nonlinear"] = cross_val_predict(
        SVC(class_weight="balanced"), erased.numpy(), classes, cv=PredefinedSplit(folds)
    )
    figures: dict[str, float] = {}
    for name, own in predicted.items():
        recalls = turns.members @ (own == classes)
        bounded = with_interval(name, 100 * recalls.mean(1), SHARED_TRAINING).items()
        figures |= {key: min(max(value, 0), 100) for key, value in bounded}
    return figures
