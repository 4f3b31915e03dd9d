"""The sentence and the picture that open a report."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure
from records import cell, data, line_up, model, outcome, printed, replicate
from sklearn.metrics import f1_score

from sweeper.report import page
from sweeper.report.analysis import Analysis
from sweeper.report.chance import guessing
from sweeper.report.plots import bars, canvas, controls
from sweeper.report.text.answer import answer
from sweeper.results.outcome import UseOutcome

WORDS = {"model": "bag-of-words", "method": "linear", "representation": "tf-idf"}
JARGON = (
    "cell|fold|noise|majority|baseline|states|mlp|msp|ordered|nats|verdict|bag-of-words|perplex"
)


def scored(words=None, **models):
    """Each model has a score for each of the tasks p, q and r, as far as they go."""
    cells = [
        cell([score] * 3, model=name, dialog_training="none", task=task)
        for name, scores in models.items()
        for task, score in zip("pqr", scores, strict=False)
    ]
    return outcome(cells + ([cell([words], task="p", **WORDS)] if words else []))


def monitor(skill):
    labels, rng = ["a", "b"] * 400, np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-rng.normal(size=800) - skill * np.tile([-1, 1], 400)))
    details = {"p_a": 1 - scores, "p_b": scores, "alarm": scores > 0.9}
    guesses = np.where(scores > 0.5, "b", "a")
    caught, false = (100 * details["alarm"][start::2].mean() for start in (1, 0))
    tested = {"recall_at_1": caught, "false_alarms": false, "auroc": 90}
    run = replicate(
        100 * np.mean(guesses == labels), 1, negatives=400, threshold=0.9, tested=tested
    )
    run = replace(run, details=lambda: details, predictions=guesses.tolist)
    task = data("p -> q", labels, positive="b", transfer=("p", "q"))
    cells = [cell(replicates=[run], task=task.name, seeded=False)]
    return outcome(cells, tasks=[task], models=[model(group=None)])


def used(*verdicts):
    names = product(["preference", "removed"], ["", "_low", "_high"])
    figures = dict.fromkeys(map("".join, names), 0.1)
    uses = [
        UseOutcome(model="a", dialog_training="none", task=task, state="complete", figures=own)
        for task, own in zip("pq", (figures | {"verdict": v} for v in verdicts), strict=False)
    ]
    return replace(scored(a=[90]), uses=uses)


READ = "The labels of p can be read from a"
SENTENCES = {
    f"{READ}, and better than by counting words.": scored(60, a=[90]),
    f"{READ}, but not clearly better than by counting words.": scored(89, a=[90]),
    f"{READ}, but counting words does better.": scored(99, a=[75]),
    "The labels of p and r can be read from a.": scored(a=[90, 52, 90]),
    "There is no evidence that the labels of p can be read from a.": scored(a=[55]),
    "Whether the labels can be read from m cannot be judged": outcome([cell([90])]),
    "b is the better model on all 3 tasks.": scored(a=[60] * 3, b=[90] * 3),
    "a is the better model on p, and b on q.": scored(a=[90, 60], b=[60, 90]),
    "c is the best model on p.": scored(a=[60], b=[61], c=[90]),
    "No model is clearly the best on p.": scored(a=[60], b=[89], c=[90]),
    "Neither a nor b is clearly better on p.": scored(a=[89], b=[90]),
    "No model clearly beats guessing on p": scored(a=[10], b=[48]),
    "Trained on p, a probe of m catches": monitor(2),
    "Trained on p, a probe of m does not clearly beat guessing on q.": monitor(0),
    "Models that predict dialogs better score higher": line_up(range(10, 15), [80, 75, 71, 65, 60]),
    "These models leave open whether predicting": line_up(range(10, 15), [80, 60, 75, 65, 70]),
    "a uses the label of p when it replies.": used("used"),
    "There is no evidence that a uses the label of p": used("no evidence"),
    "The model uses the label when it replies in 1 of the 2": used("used", "no evidence"),
    "None of the 2 cases tested": used("replies do not differ", "no evidence"),
}


@pytest.mark.parametrize("sentence", SENTENCES)
def test_the_sentence_follows_from_the_numbers(sentence):
    assert answer(Analysis(SENTENCES[sentence])).sentence.startswith(sentence)


@pytest.mark.parametrize("start", [READ, "a is the better", "Trained on", "Models that", "a uses"])
def test_each_kind_of_study_opens_with_a_picture_and_under_150_plain_words(start):
    sweep = next(own for sentence, own in SENTENCES.items() if sentence.startswith(start))
    html = page.opening(Analysis(replace(sweep, limit=300)))
    text = re.sub("<[^>]*>", " ", html).strip()
    assert text.startswith(start)
    assert (html.count("<figure"), len(text.split()) < 150) == (1, True)
    assert not re.search(JARGON, text)
    assert "This is not a full run" in text
    assert sweep.uses or printed(sweep).startswith(start)


def guessers(rng, metric, shares, models, tasks):
    """The probes answer at random, each class as often as it occurs."""
    cells, own = [], []
    for task in map(str, range(tasks)):
        labels = rng.choice(list("abcd"), 200, p=shares)
        own.append(data(task, labels.tolist(), metric=metric, majority=0))
        for name in "xy"[:models]:
            guesses = rng.choice(list("abcd"), 200, p=shares)
            run = replicate(100 * np.mean(guesses == labels), predictions=guesses.tolist)
            cells.append(cell(replicates=[run], model=name, task=task, seeded=False))
    return outcome(cells, tasks=own)


@pytest.mark.parametrize(
    "design",
    [
        ("accuracy", [0.25] * 4, 1, 6),
        ("macro_f1", [0.7, 0.2, 0.06, 0.04], 1, 1),
        ("macro_f1", [0.25] * 4, 2, 2),
    ],
)
def test_probes_that_guess_are_seldom_said_to_read_or_to_win(design):
    rng = np.random.default_rng(0)
    said = [answer(Analysis(guessers(rng, *design))).sentence for _ in range(60)]
    assert sum(not own.startswith(("There is no", "No model clearly")) for own in said) <= 3


def test_guessing_is_what_random_answers_score_in_macro_f1():
    labels, guesses = np.random.default_rng(0).choice(list("abc"), (2, 20_000), p=[0.8, 0.15, 0.05])
    sweep = outcome([cell()], tasks=[data(labels=labels.tolist(), metric="macro_f1")])
    expected = 100 * f1_score(labels, guesses, average="macro")
    assert guessing(Analysis(sweep).probes[0]) == pytest.approx(expected, abs=1)


def test_a_bar_is_filled_where_the_findings_report_a_gap_and_its_label_is_whole():
    names = "a-model-with-quite-a-long-name", "another-model-with-a-long-name"
    analysis = Analysis(scored(**dict(zip(names, ([90, 70], [60, 71]), strict=True))))
    for pair in analysis.differences:
        bars.difference_tile("", [pair]).draw(axes := Figure().add_subplot())
        is_hollow = axes.patches[0].get_facecolor() == (1, 1, 1, 1)
        assert is_hollow == (pair.one.at.task == "q")
        assert "…" not in axes.texts[0].get_text()
    assert len(analysis.differences) == 2


def test_the_layers_are_drawn_beside_the_words_and_guessing(monkeypatch):
    cells = [cell(representation=f"layer-{n}") for n in (1, 2)]
    cells += [cell([66], **WORDS), cell([55], perturbation="no-history", **WORDS)]
    drawn = []
    monkeypatch.setattr(canvas, "render", lambda figure: drawn.append(figure) or (b"", b"", ""))
    list(controls.control_pictures(Analysis(outcome(cells, models=[model()]))))
    levels = {line.get_label().strip(): line.get_ydata()[0] for line in drawn[0].axes[0].lines}
    assert (levels["counting words"], levels["guessing"]) == (66, 50)
