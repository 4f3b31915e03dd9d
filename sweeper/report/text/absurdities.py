"""Figures that cannot be taken at face value. The terminal and the report both flag them."""

from collections.abc import Callable, Iterator

from sweeper.report.text import fairness, wording
from sweeper.report.text.cases import Case, of_cell, of_data, of_model
from sweeper.results.answers import answers
from sweeper.stats.study import Cell, Study

DOMINANT = 0.5  # of the variance, in a hundredth of the features


def _learners(study: Study) -> list[Cell]:
    """The cells that should learn something, which a probe of permuted labels should not."""
    return [cell for cell in study.probes if cell.at.perturbation != "permuted-labels"]


def _worse_than_guessing(study: Study) -> Iterator[Case]:
    for model in study.models.values():
        fit = model.outcome.fit
        if fit and fit.vocabulary and fit.perplexity > fit.vocabulary:
            figure = format(fit.perplexity, ",.1f" if fit.perplexity < 1e9 else ".2g")
            name = wording.trained_name(model, study)
            yield of_model(study, model, f"{name}: {figure} with {fit.vocabulary:,} tokens")


def _mostly_unknown(study: Study) -> Iterator[Case]:
    for model in study.models.values():
        if (fit := model.outcome.fit) and fit.unknown_share > 0.5:
            text = f"{model.name}: {fit.unknown_share:.0%} of the tokens of {fit.corpus}"
            yield of_model(study, model, text)


def _one_class(study: Study) -> Iterator[Case]:
    for cell in _learners(study):
        if stuck := sum(len(answers(run.predictions).classes) == 1 for run in cell.scored):
            share = f"{stuck} of {wording.counted(len(cell.scored), 'replicate')}"
            yield of_cell(cell, share)


def _at_majority(study: Study) -> Iterator[Case]:
    for cell in _learners(study):
        mean, majority = cell.mean, cell.task.majority
        if cell.complete and mean is not None and majority is not None and mean < majority + 1e-4:
            yield of_cell(cell, f"{mean:.1f} against {majority:.1f}")


def _one_test_class(study: Study) -> Iterator[Case]:
    for task in study.tasks.values():
        if len(classes := answers(task.test_labels).classes) == 1:
            yield of_data(study, task, f"every test label is {classes[0]}")


def _unlike(study: Study) -> Iterator[Case]:
    for task in study.tasks:
        cells = [cell for cell in study.probes if cell.at.task == task]
        if found := fairness.unlike_readers({c.at.model: c.reading for c in cells if c.reading}):
            yield Case(found, (cell.at for cell in cells if cell.reading))


def _dominated(study: Study) -> Iterator[Case]:
    for cell in _learners(study):
        if cell.outcome.dominance > DOMINANT:
            yield of_cell(cell, f"{cell.outcome.dominance:.0%} of the variance")


def _mostly(count: str) -> Callable[[Study], Iterator[Case]]:
    def find(study: Study) -> Iterator[Case]:
        for data in [*study.tasks.values(), *study.corpora.values()]:
            if 2 * (n := getattr(data, count)) > data.counts["test"]:
                yield of_data(study, data, f"{n:,} of {data.counts['test']:,}")

    return find


ABSURDITIES = {
    "A perplexity is above the vocabulary's size": (
        _worse_than_guessing,
        "Guessing every token at random would do better. Check the model's `path`, `tokenizer` "
        "and `separator`, and `finetune.search.learning_rate`.",
    ),
    "Most tokens are unknown to a model": (
        _mostly_unknown,
        "Its perplexity is that of predicting the unknown token. Check that the model's "
        "`tokenizer` suits the language, or raise its `vocabulary`.",
    ),
    "Compared models read the text differently": (_unlike, fairness.UNLIKE),
    "A few features dominate": (
        _dominated,
        "A probe then learns slowly from the others, and its figure may be much too low. Set "
        "`probe: {standardize: true}`, or use a pooling such as `states:last`.",
    ),
    "A probe predicts one class": (
        _one_class,
        "Its score only reflects that class's share of the test split. Try other values of "
        "`search.learning_rate` or a higher `probe.max_epochs`, or for `bag-of-words` more "
        "training data.",
    ),
    "A probe is no better than majority": (
        _at_majority,
        "It shows nothing about the representation. Before you conclude that the model lacks the "
        "information, try higher values of `search.learning_rate` and more training data.",
    ),
    "A test split has one class": (
        _one_test_class,
        "Accuracy on it does not show that classes are told apart. Raise the task's `limit`, or "
        "put more test data in its `file`.",
    ),
    "Most test examples occur in training": (
        _mostly("test_in_train"),
        "The figures measure memorization. Quote the score on unseen examples, or split the "
        "task's `file` so that each dialog is on one side.",
    ),
    "Most test labels never occur in training": (
        _mostly("unseen_labels"),
        "The accuracy is mostly errors that no probe could avoid. Check that the splits in the "
        "task's `file` spell their labels alike.",
    ),
}
