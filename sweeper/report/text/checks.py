"""Finds the cases of each warning, by examining every cell, model, dataset and comparison once."""

from collections.abc import Iterator, Mapping, Sequence

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.notices import Case, Found, Level, Notice, notices
from sweeper.results.answers import answers
from sweeper.results.outcome import DataOutcome, Trial
from sweeper.space.coordinates import Point
from sweeper.stats.merged import Cell, TrainedModel, grouped
from sweeper.stats.mistakes import lacks_negatives

Faults = Iterator[tuple[str, str, tuple[str, ...]]]  # a notice, its case, and the keys to change


def warnings(analysis: Analysis, *levels: Level) -> list[Notice]:
    """The notices of these levels that have a case."""
    finders = (_in_cells, _in_models, _in_data, _in_perplexities, _in_comparisons)
    found = notices(each for find in finders for each in find(analysis))
    return [notice for notice in found if notice.level in levels]


def _in_cells(analysis: Analysis) -> Found:
    for cell in analysis.probes:
        for key, text, keys in _of_probe(cell):
            yield key, Case(f"{wording.cell_name(cell)}: {text}", (cell.at,), keys)
        if cut := cell.outcome.truncated:  # alike for all of a model's probes, so named without one
            text = f"{cell.at.model}, {cell.at.task}: {wording.counted(cut, 'example')}"
            yield "truncated", Case(text, (cell.at,))
        if cell.task.metric == "recall_at_1" and cell.scored and lacks_negatives(cell):
            yield "negatives", Case(cell.at.task, (cell.at,))
    for cell in (probe.leader for probe in analysis.best_probes):
        is_stuck = any(len(answers(run.predictions).classes) == 1 for run in cell.scored)
        if is_stuck and cell.outcome.settings.get("class_weight") != "balanced":
            yield "one_prediction", Case(wording.cell_name(cell), (cell.at,))


def _of_probe(cell: Cell) -> Faults:
    runs = wording.counted(len(cell.scored), "run")
    if lost := sum(run.diverged for run in cell.replicates):
        yield (
            "diverged",
            f"{lost} of {len(cell.replicates)}",
            (_key(cell, "search", "learning_rate"),),
        )
    for axis, text in _edges(cell.outcome.search, cell.outcome.winner):
        yield "edge", text, (_key(cell, "search", axis),)
    if capped := [run for run in cell.scored if run.best_epoch == run.max_epochs]:
        text = f"epoch {capped[0].max_epochs} in {len(capped)} of {runs}"
        yield "cap", text, (_key(cell, "probe", "max_epochs"),)


def _key(cell: Cell, part: str, name: str) -> str:
    """The key that decides a setting: the model's own, the method's own, or the space's."""
    methods = (own for own in cell.sweep.space.get("methods", ()) if isinstance(own, Mapping))
    entries = [("models", cell.model.spec)] if cell.model else []
    entries += [("methods", own) for own in methods if own["name"] == cell.at.method]
    for kind, entry in entries:
        if (entry.get(part) or {}).get(name) is not None:
            return f"{kind}.{entry['name']}.{part}.{name}"
    return f"{part}.{name}"


def _edges(trials: Sequence[Trial], winner: Point | None) -> Iterator[tuple[str, str]]:
    for axis, value in (winner._asdict() if winner else {}).items():
        tried = {getattr(trial.point, axis) for trial in trials if trial.point}
        # Of two values each is at an edge, and there is nothing below a dropout of 0.
        if len(tried) > 2 and value != 0 and value in (min(tried), max(tried)):
            end = "lowest" if value == min(tried) else "highest"
            yield axis, f"the {end} {axis.replace('_', ' ')} ({value:g})"


def _in_models(analysis: Analysis) -> Found:
    whole = {model.subject for model in analysis.models.values() if not model.outcome.snapshot}
    for model in analysis.models.values():
        name = wording.trained_name(model, analysis)
        cells = tuple(cell.at for cell in analysis.probes if cell.subject == model.subject)
        own = model.outcome.snapshot[0] if model.outcome.snapshot else model.outcome.name
        for key, text, keys in _of_model(model):
            keys = tuple(f"models.{own}.{each}" for each in keys)
            yield key, Case(f"{name}: {text}", cells, keys, is_of_training=key in ("edge", "cap"))
        if len(whole) > 1 and model.subject in whole and analysis.is_trained_once(model.subject):
            yield "one_training", Case(name, cells)


def _of_model(model: TrainedModel) -> Faults:
    run, fit = model.chosen_run, model.outcome.fit
    for axis, text in _edges(model.outcome.training, run.point if run else None):
        yield "edge", f"{text} in dialog training", (f"finetune.search.{axis}",)
    if run and run.best_epoch == run.max_epochs:
        yield "cap", f"epoch {run.max_epochs} of dialog training", ("finetune.epochs",)
    if fit and fit.vocabulary and fit.perplexity > fit.vocabulary:
        figure = format(fit.perplexity, ",.1f" if fit.perplexity < 1e9 else ".2g")
        keys = ("finetune.search.learning_rate",) if run else ("path", "tokenizer")
        yield "perplexity", f"{figure} with {fit.vocabulary:,} tokens", keys
    if fit and fit.unknown_share > 0.5:
        key = "tokenizer" if model.outcome.checkpoint else "vocabulary"
        yield "unknown", f"{fit.unknown_share:.0%} of the tokens of {fit.corpus}", (key,)


def _in_data(analysis: Analysis) -> Found:
    """A corpus affects only perplexities, so its cases have no cells."""
    for data in analysis.data:
        cells = tuple(cell.at for cell in analysis.probes if cell.task is data)
        for key, text, keys in _of_test_split(data, analysis):
            yield key, Case(f"{data.name}: {text}", cells, keys)


def _of_test_split(data: DataOutcome, analysis: Analysis) -> Faults:
    """Nobody can mend a publisher's splits, so the tables' captions tell of those."""

    def source(split: str) -> tuple[str]:
        """What holds the number of the split's examples down."""
        limits = {sweep.limit for sweep in analysis.outcomes}
        if data.limited and (data.counts.get(split) or total) in limits:
            return ("--limit",)
        name = data.transfer[split == "test"] if data.transfer else data.name
        return (f"tasks.{name}.{'limit' if data.limited else 'file'}",)

    total = data.counts["test"]
    seen = 0 if data.built_in else data.test_in_train
    new = 0 if data.built_in and not data.limited else data.unseen_labels
    for key, n in (("seen", seen), ("new_labels", new)):
        if n:
            text = f"{n:,} of {wording.counted(total, 'test example')}"
            yield f"mostly_{key}" if 2 * n > total else key, text, source("train")
    is_task = data is analysis.tasks.get(data.name)
    if is_task and len(classes := answers(data.test_labels).classes) == 1:
        yield "one_label", f"every test label is {classes[0]}", source("test")


def _in_perplexities(analysis: Analysis) -> Found:
    without = {fit.corpus for _, fit in analysis.fits if not fit.first_turns}
    cased = {
        fit.corpus for model, fit in analysis.fits if model.outcome.group and not fit.loses_case
    }
    for model, fit in analysis.fits:
        if fit.first_turns and fit.corpus in without:
            text = f"{model.name} is scored on the first turns of {fit.corpus} too"
            yield "first_turns", Case(text)
        if fit.loses_case and model.outcome.group and fit.corpus in cased:
            yield "case", Case(model.name)


def _in_comparisons(analysis: Analysis) -> Found:
    readers = (cell for cell in analysis.probes if cell.model and cell.model.reading)
    for cells in grouped(readers, lambda cell: cell.at.task).values():
        for text in fairness.unlike_readers(fairness.models_of(cells)):
            yield "readers", Case(text, tuple(cell.at for cell in cells))
    for pair in analysis.differences:
        if not pair.gap.judged:
            yield "unjudged", Case(pair.one.at.task, pair.sides)
