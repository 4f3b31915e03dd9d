"""The notices of a finished sweep, each beside the function that finds its cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.notices import Case, Level, Notice
from sweeper.results.answers import answers
from sweeper.results.outcome import DataOutcome, Trial
from sweeper.space.coordinates import Point
from sweeper.stats.contrasts import EMBEDDINGS
from sweeper.stats.correlation import tokenizers
from sweeper.stats.merged import Cell, TrainedModel, grouped

DOMINANT = 0.5  # of the variance, in a hundredth of the features

Finder = Callable[[Analysis], Iterable[Case | str]]
CHECKS: dict[Notice, Finder] = {}


def warnings(analysis: Analysis, *levels: Level) -> list[Notice]:
    """The notices of these levels that have a case."""
    found = (notice.of(find(analysis)) for notice, find in CHECKS.items() if notice.level in levels)
    return [notice for notice in found if notice.cases]


def _finds(notice: Notice) -> Callable[[Finder], Finder]:
    return lambda find: CHECKS.setdefault(notice, find)


def _serious(title: str, remedy: str) -> Callable[[Finder], Finder]:
    return _finds(Notice("serious", title, remedy))


def _warning(title: str, remedy: str) -> Callable[[Finder], Finder]:
    return _finds(Notice("warning", title, remedy))


def _of_cell(cell: Cell, text: str) -> Case:
    return Case(f"{wording.cell_name(cell)}: {text}", (cell.at,))


def _of_model(analysis: Analysis, model: TrainedModel, text: str) -> Case:
    return Case(text, tuple(cell.at for cell in analysis.probes if cell.subject == model.subject))


def _of_training(analysis: Analysis, model: TrainedModel, text: str) -> Case:
    text = f"dialog training of {wording.trained_name(model, analysis)}: {text}"
    return replace(_of_model(analysis, model, text), is_of_training=True)


def _of_data(analysis: Analysis, data: DataOutcome, text: str) -> Case:
    """A case about a task or a corpus. A corpus affects only perplexities, so it has no cells."""
    return Case(text, tuple(cell.at for cell in analysis.probes if cell.task is data))


def _test_examples(analysis: Analysis, count: str, above: float = 0) -> Iterator[Case]:
    """The data in which this count is above a share of the test examples."""
    for data in analysis.data:
        if (n := getattr(data, count)) > above * data.counts["test"]:
            total = wording.counted(data.counts["test"], "test example")
            yield _of_data(analysis, data, f"{data.name}: {n:,} of {total}")


def _learners(analysis: Analysis) -> list[Cell]:
    """The cells that should learn something, which a probe of permuted labels should not."""
    return [cell for cell in analysis.probes if cell.at.perturbation != "permuted-labels"]


@_serious(
    "A perplexity is above the vocabulary's size",
    "Guessing every token at random would do better. Check the model's `path`, `tokenizer` and "
    "`separator`, and `finetune.search.learning_rate`.",
)
def _worse_than_guessing(analysis: Analysis) -> Iterator[Case]:
    for model, fit in analysis.fits:
        if fit.vocabulary and fit.perplexity > fit.vocabulary:
            figure = format(fit.perplexity, ",.1f" if fit.perplexity < 1e9 else ".2g")
            name = wording.trained_name(model, analysis)
            yield _of_model(analysis, model, f"{name}: {figure} with {fit.vocabulary:,} tokens")


@_serious(
    "Most tokens are unknown to a model",
    "Its perplexity is that of predicting the unknown token. Check that the model's `tokenizer` "
    "suits the language, or raise its `vocabulary`.",
)
def _mostly_unknown(analysis: Analysis) -> Iterator[Case]:
    for model, fit in analysis.fits:
        if fit.unknown_share > 0.5:
            text = f"{model.name}: {fit.unknown_share:.0%} of the tokens of {fit.corpus}"
            yield _of_model(analysis, model, text)


@_finds(fairness.UNLIKE_READERS)
def _unlike_readers(analysis: Analysis) -> Iterator[Case]:
    readers = (cell for cell in analysis.probes if cell.model and cell.model.reading)
    for cells in grouped(readers, lambda cell: cell.at.task).values():
        for text in fairness.unlike_readers(fairness.models_of(cells)):
            yield Case(text, tuple(cell.at for cell in cells))


@_serious(
    "A few features dominate",
    "A probe then learns slowly from the others, and its figure may be much too low. Set "
    "`probe: {standardize: true}`, or use a pooling such as `states:last`.",
)
def _dominated(analysis: Analysis) -> Iterator[Case]:
    for cell in _learners(analysis):
        if cell.outcome.dominance > DOMINANT:
            yield _of_cell(cell, f"{cell.outcome.dominance:.0%} of the variance")


@_serious(
    "A probe predicts one class",
    "Its score only reflects that class's share of the test split. Try other values of "
    "`search.learning_rate` or a higher `probe.max_epochs`, or for `bag-of-words` more training "
    "data.",
)
def _one_class(analysis: Analysis) -> Iterator[Case]:
    for cell in _learners(analysis):
        if stuck := sum(len(answers(run.predictions).classes) == 1 for run in cell.scored):
            yield _of_cell(cell, f"{stuck} of {wording.counted(len(cell.scored), 'replicate')}")


@_serious(
    "A probe is no better than majority",
    "It shows nothing about the representation. Before you conclude that the model lacks the "
    "information, try higher values of `search.learning_rate` and more training data.",
)
def _at_majority(analysis: Analysis) -> Iterator[Case]:
    for cell in _learners(analysis):
        mean, majority = cell.mean, cell.task.majority
        if cell.complete and mean is not None and majority is not None and mean < majority + 1e-4:
            yield _of_cell(cell, f"{mean:.1f} against {majority:.1f}")


@_serious(
    "A test split has one class",
    "Accuracy on it does not show that classes are told apart. Raise the task's `limit`, or put "
    "more test data in its `file`.",
)
def _one_test_class(analysis: Analysis) -> Iterator[Case]:
    for task in analysis.tasks.values():
        if len(classes := answers(task.test_labels).classes) == 1:
            yield _of_data(analysis, task, f"{task.name}: every test label is {classes[0]}")


@_serious(
    "Most test examples occur in training",
    "The figures measure memorization. Quote the score on unseen examples, or split the task's "
    "`file` so that each dialog is on one side.",
)
def _mostly_seen(analysis: Analysis) -> Iterator[Case]:
    return _test_examples(analysis, "test_in_train", above=0.5)


@_serious(
    "Most test labels never occur in training",
    "The accuracy is mostly errors that no probe could avoid. Check that the splits in the task's "
    "`file` spell their labels alike.",
)
def _mostly_new_labels(analysis: Analysis) -> Iterator[Case]:
    return _test_examples(analysis, "unseen_labels", above=0.5)


@_finds(fairness.IMBALANCE)
def _imbalanced(analysis: Analysis) -> Iterator[Case]:
    for task in analysis.tasks.values():
        yield from (_of_data(analysis, task, text) for text in fairness.imbalance(task))


@_warning(
    "A replicate diverged",
    "It is in no mean, and its cell is unfinished. Lower `search.learning_rate`.",
)
def _diverged(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.probes:
        if lost := sum(run.diverged for run in cell.replicates):
            yield _of_cell(cell, f"{lost} of {len(cell.replicates)}")


@_warning(
    "The winner is at the edge of the grid",
    "A better point may lie outside. Add values to `search.learning_rate` or `search.dropout`, or "
    "for dialog training to `finetune.search`. Only the new points will run.",
)
def _at_edge(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.probes:
        if edges := _edges(cell.outcome.search, cell.outcome.winner):
            yield _of_cell(cell, edges)
    for model in analysis.models.values():
        if (run := model.chosen_run) and (edges := _edges(model.outcome.training, run.point)):
            yield _of_training(analysis, model, edges)


def _edges(trials: Sequence[Trial], winner: Point | None) -> str:
    found = []
    for axis, value in (winner._asdict() if winner else {}).items():
        tried = {getattr(trial.point, axis) for trial in trials if trial.point}
        # Of two values each is at an edge, and there is nothing below a dropout of 0.
        if len(tried) > 2 and value != 0 and value in (min(tried), max(tried)):
            end = "lowest" if value == min(tried) else "highest"
            found.append(f"the {end} {axis.replace('_', ' ')} ({value:g})")
    return " and ".join(found)


@_warning(
    "The best epoch is the last one allowed",
    "Training was still improving, so the figure may be too low. Raise `probe.max_epochs`, or for "
    "dialog training `finetune.epochs`.",
)
def _at_cap(analysis: Analysis) -> Iterator[Case]:
    for model in analysis.models.values():
        if (run := model.chosen_run) and run.best_epoch == run.max_epochs:
            yield _of_training(analysis, model, f"epoch {run.max_epochs}")
    for cell in analysis.probes:
        if capped := [run for run in cell.scored if run.best_epoch == run.max_epochs]:
            share = f"{len(capped)} of {wording.counted(len(cell.scored), 'replicate')}"
            yield _of_cell(cell, f"epoch {capped[0].max_epochs} in {share}")


@_warning(
    "A gap is inside the noise",
    "It has a star, which sees only the noise of seeds, but other test dialogs could reverse it. "
    "Do not quote the star. More `seeds`, or a higher `limit` of the task, narrow the interval.",
)
def _in_noise(analysis: Analysis) -> Iterator[Case]:
    for pair in (pair for pair in analysis.differences if pair.contrast is EMBEDDINGS):
        gap, test = pair.gap, analysis.tests.get(pair.one.at)
        if gap.judged and not gap.clear and test and test.significant:
            size = f"{gap.size:+.1f} ({wording.interval(gap.low, gap.high, '+.1f')})"
            where = f"{wording.pair_name(pair)}, {pair.one.at.task}"
            yield Case(f"{where}: {wording.contrast_name(pair.contrast)} is {size}", pair.sides)


@_warning(
    "A gap has no verdict",
    "Its noise cannot be measured from one seed or one test dialog. Raise `seeds`, or give the "
    "task more dialogs.",
)
def _unjudged(analysis: Analysis) -> Iterator[Case]:
    for pair in analysis.differences:
        if not pair.gap.judged:
            yield Case(f"{wording.pair_name(pair)}, {pair.one.at.task}", pair.sides)


@_warning(
    "Inputs were truncated",
    "These examples lost their oldest tokens to the model's position limit. A model that is "
    "trained here takes more with `scratch.positions`. For a file with a row per turn, a lower "
    "`context` gives all models the same text.",
)
def _truncated(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.probes:
        if cut := cell.outcome.truncated:
            text = f"{cell.at.model}, {cell.at.task}: {wording.counted(cut, 'example')}"
            yield Case(text, (cell.at,))


@_warning(
    "Test examples occur in training",
    "They can be answered from memory, which flatters the figures. Quote `mean_unseen` beside a "
    "task's score, and `perplexity_unseen` for a corpus, or remove them from your own `file`. A "
    "built-in dataset keeps its publisher's splits.",
)
def _seen(analysis: Analysis) -> Iterator[Case]:
    return _test_examples(analysis, "test_in_train")


@_warning(
    "Test labels never occur in training",
    "No probe can predict them, and they count as errors. Raise the task's `limit`, or add "
    "training examples of them to its `file`.",
)
def _new_labels(analysis: Analysis) -> Iterator[Case]:
    return _test_examples(analysis, "unseen_labels")


@_warning(
    "Perplexities come from different tokenizers",
    "They cannot be compared. Quote bits per byte, which is the column `bits_per_byte`.",
)
def _mixed_tokenizers(analysis: Analysis) -> Iterator[str]:
    for corpus, models in analysis.scored_on.items():
        if (n := tokenizers(models)) > 1:
            yield f"{corpus}: {n} tokenizers among {wording.listed(m.name for m in models)}"


@_warning(
    "Only some perplexities include first turns",
    "They are measured on other text than the rest, so neither they nor their bits per byte can be "
    "compared or correlated with it. Give all models the same `finetune.first_turns`.",
)
def _mixed_first_turns(analysis: Analysis) -> Iterator[str]:
    without = {fit.corpus for _, fit in analysis.fits if not fit.first_turns}
    for model, fit in analysis.fits:
        if fit.first_turns and fit.corpus in without:
            yield f"{model.name} is scored on the first turns of {fit.corpus} too"


@_warning(
    "A tokenizer loses case or words",
    "Its model predicts an easier text, which flatters both measures of fit. Raise the "
    "`vocabulary` of a model that is trained here, or set `correlate: false` on it.",
)
def _lossy_tokenizers(analysis: Analysis) -> Iterator[str]:
    for model, fit in analysis.fits:
        if fit.loses_case:
            yield f"{model.name}: it loses case"
        if fit.unknown_share:
            yield f"{model.name}: {wording.percent(fit.unknown_share)} of its tokens are unknown"


@_warning(
    "A dialog model was trained only once",
    "Replicates vary the probe alone, so a comparison between models rests on one training run "
    "each. With `finetune.seeds` at 3 or more, differences cover the noise of training too. A "
    "correlation gains nothing from seeds, only from more models.",
)
def _one_training(analysis: Analysis) -> Iterator[Case]:
    whole = {
        model.subject: model for model in analysis.models.values() if not model.outcome.snapshot
    }
    for subject, model in whole.items():
        if len(whole) > 1 and analysis.is_trained_once(subject):
            yield _of_model(analysis, model, wording.model_name(subject))


@_warning(
    "A pooled correlation and its groups differ in sign",
    "It reflects the gap between scratch and pretrained models. Quote the groups, or set "
    "`correlate: false` on the models of one of them.",
)
def _reversed(analysis: Analysis) -> Iterator[str]:
    for row in analysis.correlations:
        if row.leading and "reversed" in row.notes:
            setting = wording.setting_name(row.setting, analysis)
            yield f"{setting}, {wording.task_name(row)}: pooled r is {row.pearson_r:+.2f}"
