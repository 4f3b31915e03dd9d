"""A question as an expert would script it: MODEL TASK.csv METRIC PRECISION.

It fits a penalized regression to both poolings of every layer, in five grouped folds. The other
folds choose each fold's penalty, layer and pooling. Each fit has one thread, and they share the
cores. It prints every probe's score, and last the score of that whole choice.
"""

import sys
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, log_loss
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1)  # scikit-learn's C
FOLDS = 5


def encoded(name: str, texts: list[str], precision: str) -> np.ndarray:
    """[probes, examples, features]"""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).float()
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"
    ids = tokenizer(texts).input_ids
    lengths, config = torch.tensor([len(row) for row in ids]), model.config
    features = torch.empty(2, config.num_hidden_layers + 1, len(ids), config.hidden_size)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        for batch in lengths.argsort().split(32):
            inputs = tokenizer.pad({"input_ids": [ids[n] for n in batch]}, return_tensors="pt")
            output = model(**inputs, output_hidden_states=True, use_cache=False)
            states = torch.stack([layer.float() for layer in output.hidden_states])
            summed = (states * inputs.attention_mask[..., None]).sum(2)
            features[0][:, batch] = summed / lengths[batch, None]
            features[1][:, batch] = states[:, range(len(batch)), lengths[batch] - 1]
    return features.flatten(0, 1).numpy()


def score(true: np.ndarray, predicted: np.ndarray, metric: str) -> float:
    if metric == "macro_f1":
        return 100 * f1_score(true, predicted, average="macro")
    return 100 * accuracy_score(true, predicted)


def nested(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, metric: str
) -> tuple[np.ndarray, list[float]]:
    """Each example's prediction, and each fold's validation score."""
    x, weights = StandardScaler().fit_transform(x), "balanced" if metric == "macro_f1" else None
    inner = np.zeros((FOLDS, len(STRENGTHS), len(y), y.max() + 1), np.float32)
    for one, other in combinations(range(FOLDS), 2):
        train = (folds != one) & (folds != other)
        probe = LogisticRegression(class_weight=weights, max_iter=1000, warm_start=True)
        for step, strength in enumerate(STRENGTHS):
            probe.set_params(C=strength).fit(x[train], y[train])
            for fold, judge in ((one, other), (other, one)):
                inner[fold, step, folds == judge] = probe.predict_proba(x[folds == judge])
    predicted, validated = np.empty_like(y), []
    for fold in range(FOLDS):
        rest = folds != fold
        shares = compute_sample_weight(weights, y[rest])
        step = np.argmin(
            [log_loss(y[rest], own[rest], sample_weight=shares) for own in inner[fold]]
        )
        validated.append(score(y[rest], inner[fold, step, rest].argmax(1), metric))
        probe = LogisticRegression(C=STRENGTHS[step], class_weight=weights, max_iter=1000)
        predicted[~rest] = probe.fit(x[rest], y[rest]).predict(x[~rest])
    return predicted, validated


def main(name: str, file: str, metric: str, precision: str) -> None:
    rows = pd.read_csv(file, keep_default_na=False)
    y, folds = rows.label.factorize()[0], np.empty(len(rows), int)
    # A dialog's rows stay together, and a repeated text goes with its first dialog.
    groups = rows.get("dialog_id", rows.text).groupby(rows.text).transform("first")
    drawn = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(rows, y, groups)
    for fold, (_, test) in enumerate(drawn):
        folds[test] = fold
    features = encoded(name, rows.text.tolist(), precision)
    found = Parallel(-1)(delayed(nested)(x, y, folds, metric) for x in features)
    predictions, validated = map(np.array, zip(*found, strict=True))
    print(*(round(score(y, own, metric), 1) for own in predictions))
    print(score(y, predictions[validated.argmax(0)[folds], range(len(y))], metric))


if __name__ == "__main__":
    main(*sys.argv[1:])
