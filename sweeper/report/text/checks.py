"""Finds the cases of each warning, by examining every cell, model, dataset and comparison once."""

from collections.abc import Iterator, Sequence

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.notices import Case, Found, Level, Notice, notices
from sweeper.results.answers import answers
from sweeper.results.outcome import DataOutcome, Trial
from sweeper.space.coordinates import Point
from sweeper.stats.contrasts import EMBEDDINGS
from sweeper.stats.correlation import tokenizers
from sweeper.stats.merged import Cell, TrainedModel, grouped
from sweeper.stats.mistakes import lacks_negatives

Faults = Iterator[tuple[str, str]]  # of one thing: the key of a notice, and the text of its case


def warnings(analysis: Analysis, *levels: Level) -> list[Notice]:
    """The notices of these levels that have a case."""
    finders = (_in_cells, _in_models, _in_data, _in_perplexities, _in_comparisons)
    found = notices(each for find in finders for each in find(analysis))
    return [notice for notice in found if notice.level in levels]


def _in_cells(analysis: Analysis) -> Found:
    for cell in analysis.probes:
        for key, text in _of_probe(cell):
            yield key, Case(f"{wording.cell_name(cell)}: {text}", (cell.at,))
        if cut := cell.outcome.truncated:  # alike for all of a model's probes, so named without one
            text = f"{cell.at.model}, {cell.at.task}: {wording.counted(cut, 'example')}"
            yield "truncated", Case(text, (cell.at,))
        if cell.task.metric == "recall_at_1" and cell.scored and lacks_negatives(cell):
            yield "negatives", Case(cell.at.task, (cell.at,))


def _of_probe(cell: Cell) -> Faults:
    replicates = wording.counted(len(cell.scored), "replicate")
    if lost := sum(run.diverged for run in cell.replicates):
        yield "diverged", f"{lost} of {len(cell.replicates)}"
    if edges := _edges(cell.outcome.search, cell.outcome.winner):
        yield "edge", edges
    if capped := [run for run in cell.scored if run.best_epoch == run.max_epochs]:
        yield "cap", f"epoch {capped[0].max_epochs} in {len(capped)} of {replicates}"
    if cell.at.perturbation == "permuted-labels" or cell.is_asked:  # it is meant to learn nothing
        return
    if stuck := sum(len(answers(run.predictions).classes) == 1 for run in cell.scored):
        yield "one_prediction", f"{stuck} of {replicates}"
    mean, majority = cell.mean, cell.task.majority
    if cell.complete and mean is not None and majority is not None and mean < majority + 1e-4:
        yield "majority", f"{mean:.1f} against {majority:.1f}"


def _edges(trials: Sequence[Trial], winner: Point | None) -> str:
    found = []
    for axis, value in (winner._asdict() if winner else {}).items():
        tried = {getattr(trial.point, axis) for trial in trials if trial.point}
        # Of two values each is at an edge, and there is nothing below a dropout of 0.
        if len(tried) > 2 and value != 0 and value in (min(tried), max(tried)):
            end = "lowest" if value == min(tried) else "highest"
            found.append(f"the {end} {axis.replace('_', ' ')} ({value:g})")
    return " and ".join(found)


def _in_models(analysis: Analysis) -> Found:
    whole = {model.subject for model in analysis.models.values() if not model.outcome.snapshot}
    for model in analysis.models.values():
        name, fit = wording.trained_name(model, analysis), model.outcome.fit
        cells = tuple(cell.at for cell in analysis.probes if cell.subject == model.subject)
        for key, text in _of_training(model):
            yield key, Case(f"dialog training of {name}: {text}", cells, is_of_training=True)
        if len(whole) > 1 and model.subject in whole and analysis.is_trained_once(model.subject):
            yield "one_training", Case(wording.model_name(model.subject), cells)
        if fit and fit.vocabulary and fit.perplexity > fit.vocabulary:
            figure = format(fit.perplexity, ",.1f" if fit.perplexity < 1e9 else ".2g")
            yield "perplexity", Case(f"{name}: {figure} with {fit.vocabulary:,} tokens", cells)
        if fit and fit.unknown_share > 0.5:
            text = f"{model.name}: {fit.unknown_share:.0%} of the tokens of {fit.corpus}"
            yield "unknown", Case(text, cells)


def _of_training(model: TrainedModel) -> Faults:
    if run := model.chosen_run:
        if edges := _edges(model.outcome.training, run.point):
            yield "edge", edges
        if run.best_epoch == run.max_epochs:
            yield "cap", f"epoch {run.max_epochs}"


def _in_data(analysis: Analysis) -> Found:
    """A corpus affects only perplexities, so its cases have no cells."""
    for data in analysis.data:
        cells = tuple(cell.at for cell in analysis.probes if cell.task is data)
        yield from ((key, Case(text, cells)) for key, text in _of_test_split(data, analysis))


def _of_test_split(data: DataOutcome, analysis: Analysis) -> Faults:
    total = data.counts["test"]
    for key, n in (("seen", data.test_in_train), ("new_labels", data.unseen_labels)):
        text = f"{data.name}: {n:,} of {wording.counted(total, 'test example')}"
        if n:
            yield key, text
        if 2 * n > total:
            yield f"mostly_{key}", text
    is_task = data is analysis.tasks.get(data.name)
    if is_task and len(classes := answers(data.test_labels).classes) == 1:
        yield "one_label", f"{data.name}: every test label is {classes[0]}"


def _in_perplexities(analysis: Analysis) -> Found:
    for corpus, models in analysis.scored_on.items():
        if (n := tokenizers(models)) > 1:
            names = wording.listed(model.name for model in models)
            yield "tokenizers", Case(f"{corpus}: {n} tokenizers among {names}")
    without = {fit.corpus for _, fit in analysis.fits if not fit.first_turns}
    for model, fit in analysis.fits:
        if fit.first_turns and fit.corpus in without:
            text = f"{model.name} is scored on the first turns of {fit.corpus} too"
            yield "first_turns", Case(text)
        if fit.loses_case:
            yield "lossy", Case(f"{model.name}: it loses case")
        if share := fit.unknown_share:
            yield "lossy", Case(f"{model.name}: {wording.percent(share)} of its tokens are unknown")


def _in_comparisons(analysis: Analysis) -> Found:
    readers = (cell for cell in analysis.probes if cell.model and cell.model.reading)
    for cells in grouped(readers, lambda cell: cell.at.task).values():
        for text in fairness.unlike_readers(fairness.models_of(cells)):
            yield "readers", Case(text, tuple(cell.at for cell in cells))
    for pair in analysis.differences:
        gap, test = pair.gap, analysis.tests.get(pair.one.at)
        where = f"{wording.pair_name(pair)}, {pair.one.at.task}"
        if not gap.judged:
            yield "unjudged", Case(where, pair.sides)
        elif pair.contrast is EMBEDDINGS and not gap.clear and test and test.significant:
            size = f"{gap.size:+.1f} ({wording.interval(gap.low, gap.high, '+.1f')})"
            yield "star", Case(f"{where}: embeddings minus states is {size}", pair.sides)
    for row in analysis.correlations:
        if row.leading and "reversed" in row.notes:
            where = f"{wording.setting_name(row.setting, analysis)}, {wording.task_name(row)}"
            yield "reversed", Case(f"{where}: pooled r is {row.pearson_r:+.2f}")
