"""The baseline that needs no model: the regression of `linear`, on TF-IDF."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from trainables.data.records import Dialog, turns_of
from trainables.probes import linear
from trainables.probes.inputs import Labelled
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial
from trainables.probes.regression import Sparse

# Chinese and Japanese have no spaces, so there a character is a word. Punctuation counts too.
WORD = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    words = TfIdf(train.inputs, problem.settings["vocabulary"])
    design = Sparse(words.vectors([*train.inputs, *validation.inputs]))
    fitted = linear.fit_to(design, problem, train.targets, validation.targets)
    yield Fitted((words, fitted.probe), fitted.figures)


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    words = TfIdf(data.inputs, problem.settings["vocabulary"])
    design = Sparse(words.vectors(data.inputs))
    for found in linear.cross_validate_on(design, problem, data.targets, draws):
        yield replace(found, whole=Fitted((words, found.whole.probe), found.whole.figures))


def scores(problem: Problem, probe: tuple["TfIdf", nn.Linear], dialogs: Sequence[Dialog]) -> Any:
    words, layer = probe
    return words.vectors(dialogs) @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


class TfIdf:
    def __init__(self, train: Sequence[Dialog], vocabulary: int) -> None:
        """Learn the commonest words. Each distinct training turn is one document."""
        said = list(map(turns_of, train))
        self.has_history = any(len(turns) > 1 for turns in said)
        self.words = TfidfVectorizer(token_pattern=WORD, max_features=vocabulary, sublinear_tf=True)
        self.words.fit(dict.fromkeys(turn for turns in said for turn in turns))

    def vectors(self, dialogs: Sequence[Dialog]) -> Any:
        """The history's vector, which is zeros where there is none, and the current turn's."""
        said = list(map(turns_of, dialogs))
        sides = [[turns[-1] for turns in said]]
        if self.has_history:
            sides.insert(0, [" ".join(turns[:-1]) for turns in said])
        return sparse.hstack([self.words.transform(texts) for texts in sides], format="csr")
