"""The words that a newcomer to the report does not know, each with its meaning."""

import re

# By the name that is shown: the pattern that finds it in a text, and what it means.
TERMS = {
    "probe": (
        r"\b[Pp]robes?\b",
        "A small classifier that is trained on what a frozen model computes. If it scores well, "
        "the model's vectors hold what the task asks for.",
    ),
    "cell": (
        r"\b[Cc]ells?\b",
        "One number of the table: one model, probed for one task by one method.",
    ),
    "noise": (
        r"\bnoise\b",
        "How much a difference could change with other test dialogs and other random seeds. A "
        "difference is beyond the noise if its 95% interval leaves out zero. The intervals are "
        "widened for the number of comparisons in this report.",
    ),
    "points": (r"\d points\b", "Percentage points of the score: 72 is 2 points above 70."),
    "replicate": (
        r"\b[Rr]eplicates?\b",
        "One training of a cell's probe, with the best settings of its search and a seed of its "
        "own, or one cross-validation. A cell's number is the mean of its replicates on the test "
        "data.",
    ),
    "search": (
        r"\b[Ss]earch(es)?\b",
        "The trial of several learning rates and dropouts for one cell. Each pair is a point, and "
        "the point that scores best on validation data is the winner. A logistic regression tries "
        "penalties instead.",
    ),
    "validation data": (
        r"\bvalidation\b",
        "Examples that are kept out of training and used for every choice. An example never "
        "helps to choose the probe that it tests.",
    ),
    "macro-F1": (
        r"\b[Mm]acro-F1\b",
        "The mean over the classes of F1, the harmonic mean of precision and recall. A rare class "
        "counts as much as a common one.",
    ),
    "MCC": (r"\bMCC\b", "Matthews' correlation coefficient, times 100. Guessing scores 0."),
    "AUROC": (
        r"\bAUROC\b",
        "How often, in percent, an example of the class is ranked above one that is not. Guessing "
        "scores 50.",
    ),
    "false alarm": (
        r"\bfalse alarms\b",
        "An example without the class whose probability of it is over the threshold. The threshold "
        "is chosen on held-out training data.",
    ),
    "zero-shot": (
        r"\bzero-shot\b",
        "A baseline in which the frozen model is asked which label fits, and nothing is trained.",
    ),
    "nats": (
        r"\bnats\b",
        "The unit of a log-likelihood. A lead of 0.1 nats makes a reply about 10% more likely.",
    ),
    "erasure": (
        r"\b[Ee]rasure\b",
        "The least change to a turn's states that gives all classes the same mean (LEACE).",
    ),
    "attention": (
        r"\battention\b",
        "A probe that learns which tokens to pool, and then has one linear layer.",
    ),
    "majority": (r"\bmajority\b", "A baseline that always answers the commonest training label."),
    "bag-of-words": (
        r"\bbag-of-words\b|\btf-idf\b",
        "A baseline without any model: logistic regression on weighted word counts (TF-IDF).",
    ),
    "linear": (r"\blinear\b", "A probe that is a penalized regression on the pooled vectors."),
    "fold": (
        r"\bfolds?\b",
        "A part of the examples, which tests a probe that was trained and chosen on the other "
        "parts. Every example is tested once for each seed.",
    ),
    "MLP": (
        r"\b(mlp|MLP)\b",
        "A multilayer perceptron: a probe with a hidden layer, which reads the pooled vectors. "
        "mlp-deep has four hidden layers.",
    ),
    "MSP": (
        r"\b(msp|MSP)\b",
        "Multi-Source Probing. A copy of the model's decoder is trained to attend to the vectors "
        "of the current turn, of the history and of both, and to name the class.",
    ),
    "prompt": (r"\bprompt\b", "A probe that trains a few soft tokens for the frozen decoder."),
    "embeddings": (r"\b[Ee]mbeddings\b", "The model's word vectors, before any layer reads them."),
    "states": (r"\b[Ss]tates\b", "What the model's last layer computes from the text."),
    "combined": (r"\b[Cc]ombined\b", "Embeddings and states side by side."),
    "layer-N": (r"\blayer-\d", "The vectors after N layers. layer-0 is the first layer's input."),
    "pooling": (
        r"\bpool(ing|ed as|ed vectors)\b|:(last|words)\b",
        "How the vectors of many tokens become one. By default it is their mean, :words leaves "
        "separators out of that mean, and :last takes the last token of the current turn.",
    ),
    "ordered, shuffled": (
        r"\b([Oo]rdered|[Ss]huffled)\b(?!-)",
        "The model was fine-tuned on dialogs whose turns were in their true order, or shuffled.",
    ),
    "perturbation": (
        r"\b([Uu]n)?perturb|\b(random-(weights|embeddings)|permuted-labels|shuffled-words|no-hist)",
        "A control that takes something away, to see how much of the score goes with it: the "
        "trained weights, the word order, the true labels or the dialog's history.",
    ),
    "perplexity": (
        r"\b[Pp]erplexit(y|ies)\b",
        "How badly a model predicts the responses of held-out dialogs, for each token. Lower is a "
        "better fit.",
    ),
    "bits per byte": (
        r"\b[Bb]its per byte\b",
        "How badly a model predicts dialogs, for each byte of text. Unlike perplexity, it can be "
        "compared between models that have different tokenizers.",
    ),
    "scratch, pretrained": (
        r"\bscratch\b",
        "Models that were trained on the dialogs alone, and models that had learned from other "
        "text before.",
    ),
    "snapshot": (r"\b[Ss]napshots?\b", "A model as it was part of the way through fine-tuning."),
    "space": (r"\bspace\b", "The file that names a sweep's models, tasks, methods and settings."),
}


class Explainer:
    """Goes through the parts of a text in order, and explains each term once."""

    def __init__(self) -> None:
        self._left = dict(TERMS)

    def new_in(self, text: str) -> dict[str, str]:
        """The terms that occur here for the first time, and those that their meanings use."""
        found = {name: re.search(pattern, text) for name, (pattern, _) in self._left.items()}
        starts = {name: match.start() for name, match in found.items() if match}
        new = {name: self._left.pop(name)[1] for name in sorted(starts, key=starts.__getitem__)}
        return new | self.new_in(" ".join(new.values())) if new else {}
