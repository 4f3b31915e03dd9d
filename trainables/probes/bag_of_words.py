"""The baseline that needs no model: logistic regression on TF-IDF, both from scikit-learn.

Our own probes have no weight decay, and on such sparse vectors they overfit rare words.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from trainables.data.records import Dialog, turns_of
from trainables.probes.inputs import Labelled
from trainables.probes.problem import Fitted, Problem, Trial

# Chinese and Japanese have no spaces, so there a character is a word. Punctuation counts too.
WORD = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"
INVERSE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)  # scikit-learn's C


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    """It has no seed, and chooses its own penalty by the metric on validation data."""
    target, words = problem.target, TfIdf(train.inputs, problem.settings["vocabulary"])
    vectors, held = words.vectors(train.inputs), words.vectors(validation.inputs)
    known, truth = train.targets.cpu().numpy(), validation.targets.cpu().numpy()
    weights = "balanced" if target.balanced else None
    with threadpool_limits(1):  # so that sums and predictions are the same anywhere
        fits = [
            LogisticRegression(C=each, class_weight=weights, max_iter=1000).fit(vectors, known)
            for each in INVERSE_PENALTIES
        ]
    judged = [target.metrics(truth, each.predict(held), "val") for each in fits]
    best = max(range(len(fits)), key=lambda n: judged[n][f"val_{target.metric}"])
    yield Fitted((words, fits[best]), judged[best] | {"chosen": {"C": fits[best].C}})


def scores(problem: Problem, probe: tuple["TfIdf", Any], dialogs: Sequence[Dialog]) -> np.ndarray:
    words, regression = probe
    return regression.predict_log_proba(words.vectors(dialogs))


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
