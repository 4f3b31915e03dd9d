"""The baseline that needs no model: logistic regression on TF-IDF, both from scikit-learn.

Our own probes have no weight decay, and on such sparse vectors they overfit rare words.
"""

from collections.abc import Sequence
from typing import Any

from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

Dialogs = Sequence[Sequence[str]]

# Chinese and Japanese have no spaces, so there a character is a word. Punctuation counts too.
WORD = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"
INVERSE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)  # scikit-learn's C


class TfIdf:
    def __init__(self, train: Dialogs, vocabulary: int) -> None:
        """Learn the commonest words. Each distinct training turn is one document."""
        self.has_history = any(len(turns) > 1 for turns in train)
        self.words = TfidfVectorizer(token_pattern=WORD, max_features=vocabulary, sublinear_tf=True)
        self.words.fit(dict.fromkeys(turn for turns in train for turn in turns))

    def vectors(self, dialogs: Dialogs) -> Any:
        """The history's vector, which is zeros where there is none, and the current turn's."""
        sides = [[" ".join(turns[:-1]) for turns in dialogs]] * self.has_history
        sides.append([turns[-1] for turns in dialogs])
        return sparse.hstack([self.words.transform(texts) for texts in sides], format="csr")


def fitted(vectors: Any, labels: Sequence[str], inverse_penalty: float, *, balanced: bool) -> Any:
    weights = "balanced" if balanced else None
    regression = LogisticRegression(C=inverse_penalty, class_weight=weights, max_iter=1000)
    return regression.fit(vectors, labels)
