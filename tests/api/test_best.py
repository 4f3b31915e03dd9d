"""A question's best probe, and the folds of `sweeper.probe`."""

import random
from itertools import product

import numpy as np
import pandas as pd
import pytest

import sweeper

DIALOGS, TURNS = 60, 5


def requests(draw, count):
    """The verb gives the label away, most of the time, and other words follow it."""
    words = ["it", "please", "the", "room", "hi", "ok", "my", "table"]
    for n, rest in enumerate(draw.sample(list(product(words, repeat=3)), count)):
        label = ("book", "cancel")[n % 2]
        yield {"text": " ".join([label if draw.random() < 0.8 else "do", *rest]), "label": label}


@pytest.fixture(scope="module")
def result(tmp_path_factory, checkpoint):
    folder = tmp_path_factory.mktemp("question")
    pd.DataFrame(requests(random.Random(0), 100)).to_csv(folder / "t.csv", index=False)
    return sweeper.sweep(model=checkpoint("bert"), task=folder / "t.csv", out=folder, inline=True)


def test_best_names_the_leader_on_validation_data_beside_the_baselines(result):
    [best] = result.best.itertuples()
    probes = result.summary.query("model == @best.model").set_index("representation")
    assert {"embeddings", "layer-1", "states", "layer-1:last", "states:last"} <= set(probes.index)
    losses = {
        c.at.representation: c.mean_of("val_loss") for c in result._analysis.probes if c.model
    }
    assert losses[best.representation] == min(losses.values())
    assert (best.method, best.metric, best.folds) == ("linear", "accuracy", 5)
    assert best.majority == 50 < best.low < best.mean < best.high
    [words] = result.summary.query("model == 'bag-of-words'")["mean"]
    assert [best.words, best.over_words, best.over_majority] == pytest.approx(
        [words, best.mean - words, best.mean - 50]
    )
    assert best.over_words_low <= best.over_words <= best.over_words_high


def test_predict_takes_the_best_probe_unless_another_is_named(result):
    [best] = result.best.itertuples()
    texts = [row["text"] for row in requests(random.Random(1), 60)]
    labels = {
        name: result.predict(texts, representation=name)
        for name in result.summary.query("model == @best.model").representation
    }
    assert result.predict(texts) == labels[best.representation]
    assert any(own != labels[best.representation] for own in labels.values())
    assert result.predict(texts, representation="layer-2:last") == labels["states:last"]


def test_a_regressions_study_has_its_penalties_and_its_winner_lies_inside(result):
    study = result.study(representation="states")
    penalties = [trial.params["penalty"] for trial in study.trials]
    assert min(penalties) < study.best_params["penalty"] < max(penalties)
    first = result.results.query("representation == 'states' and seed == 0")
    assert study.best_params["penalty"] == first.penalty.item()


@pytest.fixture(scope="module")
def turns():
    """A dialog's turns resemble one another and share its label, which is a coin toss."""
    draw = np.random.default_rng(0)
    groups = np.repeat(np.arange(DIALOGS), TURNS)
    vectors = draw.normal(size=(DIALOGS, 100))[groups] + draw.normal(0, 0.1, (len(groups), 100))
    return vectors, groups % 2, groups


@pytest.mark.parametrize("method", ["linear", "linear-adam"])
def test_groups_stay_in_one_fold(turns, method):
    vectors, labels, groups = turns
    options = {"search": {"learning_rate": 0.1}, "probe": {"max_epochs": 8}, "seeds": 2}
    apart, whole = (
        sweeper.probe((vectors, labels), method=method, groups=ids, **options)
        for ids in (None, groups)
    )
    assert whole.seed.tolist() == [0, 1]
    assert apart.test_accuracy.min() > 90
    assert whole.test_accuracy.max() < 65
    assert whole.low[0] < 50 < whole.high[0]
    assert whole.high[0] - whole.low[0] > 20  # that of 60 dialogs; 300 turns would give 11


def test_groups_stay_on_one_side_of_a_validation_split(turns):
    vectors, labels, groups = turns
    data = vectors, labels
    assert sweeper.probe(data, data).val_accuracy.item() == 100
    assert sweeper.probe(data, data, groups=groups).val_accuracy.item() < 90


def test_the_order_of_the_rows_and_the_type_of_the_ids_change_nothing(turns):
    vectors, labels, groups = turns
    order = np.random.default_rng(0).permutation(len(groups))
    ids = pd.Series(groups)[order].map("call {}".format)
    pd.testing.assert_frame_equal(
        sweeper.probe((vectors, labels), groups=groups, seeds=1),
        sweeper.probe((vectors[order], labels[order]), groups=ids, seeds=1),
    )


def test_an_imbalanced_task_is_judged_by_macro_f1_and_its_classes_weigh_the_same():
    labels = np.arange(300) % 10 == 0
    data = np.random.default_rng(0).normal(size=(300, 2)) + 0.7 * labels[:, None], labels
    [usual] = sweeper.probe(data, seeds=1).itertuples()
    [plain] = sweeper.probe(data, seeds=1, metric="accuracy").itertuples()
    assert (usual.metric, plain.metric) == ("macro_f1", "accuracy")
    assert usual.test_macro_f1 > plain.test_macro_f1 + 3  # it dares to name the rare class
    assert usual.low < usual.test_macro_f1 < usual.high


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1, 2]}, "an id for each of the 20 examples"),
        ({"groups": [None, *range(19)]}, "an id for each of the 20 examples"),
        ({"groups": [1, 2, 3, 4] * 5}, "too few groups"),
        ({"validation": (np.eye(20), [0, 1] * 10)}, "`validation` needs `test`"),
        (
            {"method": "mlp", "search": {"sampler": "tpe", "dropout": {"low": 0, "high": 0.5}}},
            "range needs `test`",
        ),
    ],
)
def test_what_cannot_be_cross_validated_is_named(arguments, message):
    with pytest.raises(sweeper.BadInput, match=message):
        sweeper.probe((np.eye(20), [0, 1] * 10), **arguments)
