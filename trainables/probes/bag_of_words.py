"""The baseline that needs no model: the regression of `linear`, on TF-IDF."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from torch import Tensor, nn

from trainables.data.records import Dialog, runs_of, turns_of
from trainables.probes import linear
from trainables.probes.inputs import Labelled
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial
from trainables.probes.sparse import Rows, Sparse

# Chinese and Japanese have no spaces, so there a character is a word. Punctuation counts too.
WORD = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"
MOST_DOCUMENTS = 100_000  # that the vocabulary is learned from
TURNS_AT_ONCE = 100_000  # counting those of each example's history


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    words = TfIdf(train.inputs, problem.settings["vocabulary"])
    design = words.design([*train.inputs, *validation.inputs])
    fitted = linear.fit_to(design, problem, train.targets, validation.targets)
    yield Fitted((words, fitted.probe), fitted.figures)


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    words = TfIdf(data.inputs, problem.settings["vocabulary"])
    design = words.design(data.inputs)
    for found in linear.cross_validate_on(design, problem, data.targets, draws):
        yield replace(found, whole=Fitted((words, found.whole.probe), found.whole.figures))


def scores(problem: Problem, probe: tuple["TfIdf", nn.Linear], dialogs: Sequence[Dialog]) -> Tensor:
    words, layer = probe
    return words.design(dialogs).logits(torch.column_stack([layer.weight, layer.bias])[None])[0].T


class TfIdf:
    def __init__(self, train: Sequence[Dialog], vocabulary: int) -> None:
        """Learn the commonest words. Each distinct training turn is one document."""
        said = [turns_of(run[-1]) for run in runs_of(train)]
        self.has_history = any(len(turns) > 1 for turns in said)
        documents = list(dict.fromkeys(chain.from_iterable(said)))
        learned = TfidfVectorizer(token_pattern=WORD, max_features=vocabulary)
        learned.fit(documents[:: math.ceil(len(documents) / MOST_DOCUMENTS)])
        self.words = CountVectorizer(token_pattern=WORD, vocabulary=learned.vocabulary_)
        self.idf = learned.idf_.astype(np.float32)

    def design(self, dialogs: Sequence[Dialog]) -> Sparse:
        """The history's vector, which is zeros where there is none, and the current turn's."""
        blocks = np.cumsum([len(dialog) for dialog in dialogs]) // TURNS_AT_ONCE
        bounds = [0, *np.flatnonzero(np.diff(blocks)) + 1, len(dialogs)]
        return Sparse([self._sides(dialogs[start:end]) for start, end in pairwise(bounds)])

    def _sides(self, dialogs: Sequence[Dialog]) -> list[Rows]:
        """Each distinct turn is counted once, and a history's counts are the sum of its turns'."""
        said = list(map(turns_of, dialogs))
        numbers = {turn: n for n, turn in enumerate(dict.fromkeys(chain.from_iterable(said)))}
        counts = self.words.transform(numbers).astype(np.float32)
        sides = [counts[[numbers[turns[-1]] for turns in said]]]
        if self.has_history:
            earlier = list(map(numbers.get, chain.from_iterable(turns[:-1] for turns in said)))
            starts = np.cumsum([0, *(len(turns) - 1 for turns in said)])
            has = np.ones(len(earlier), np.float32), np.array(earlier, int), starts
            sides.insert(0, sparse.csr_array(has, (len(said), len(numbers))) @ counts)
        for side in sides:
            side.data = (1 + np.log(side.data)) * self.idf[side.indices]
        return list(map(Rows.normalized, sides))
