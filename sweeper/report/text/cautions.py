"""The warnings that a reviewer would raise: one function that finds each, and one table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.absurdities import ABSURDITIES
from sweeper.report.text.cases import Case, merged, of_cell, of_data, of_model
from sweeper.results.outcome import Trial
from sweeper.space.coordinates import Coordinates, Point
from sweeper.stats.correlation import REVERSED, tokenizers
from sweeper.stats.diagnostics import chosen_run
from sweeper.stats.differences import Difference
from sweeper.stats.study import Study, TrainedModel


@dataclass(frozen=True)
class Caution:
    title: str
    advice: str
    cases: Sequence[Case]


def _edges(trials: Sequence[Trial], winner: Point | None) -> Iterator[str]:
    for axis, value in (winner._asdict() if winner else {}).items():
        tried = {getattr(trial.point, axis) for trial in trials if trial.point}
        # Of two values each is at an edge, and there is nothing below a dropout of 0.
        if len(tried) > 2 and value != 0 and value in (min(tried), max(tried)):
            end = "lowest" if value == min(tried) else "highest"
            yield f"the {end} {axis.replace('_', ' ')} ({value:g})"


def _at_edge(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.study.probes:
        if edges := list(_edges(cell.outcome.search, cell.outcome.winner)):
            yield of_cell(cell, " and ".join(edges))
    for model in analysis.study.models.values():
        run = chosen_run(model.outcome)
        if edges := list(_edges(model.outcome.training, run.point if run else None)):
            yield _of_training(analysis.study, model, " and ".join(edges))


def _of_training(study: Study, model: TrainedModel, text: str) -> Case:
    case = of_model(
        study, model, f"dialog training of {wording.trained_name(model, study)}: {text}"
    )
    return Case(case, case.cells, is_of_training=True)


def _at_cap(analysis: Analysis) -> Iterator[Case]:
    for model in analysis.study.models.values():
        if (run := chosen_run(model.outcome)) and run.best_epoch == run.max_epochs:
            yield _of_training(analysis.study, model, f"epoch {run.max_epochs}")
    for cell in analysis.study.probes:
        if capped := [run for run in cell.scored if run.best_epoch == run.max_epochs]:
            share = f"{len(capped)} of {wording.counted(len(cell.scored), 'replicate')}"
            yield of_cell(cell, f"epoch {capped[0].max_epochs} in {share}")


def _sides(row: Difference, task: str) -> list[Coordinates]:
    return [at._replace(task=task) for at in (row.at, row.rival) if at]


def _in_noise(analysis: Analysis) -> Iterator[Case]:
    """Gaps that have a star but are within the noise. Without a star, such a gap is no fault."""
    for row in (row for row in analysis.differences if row.contrast.first == "embeddings"):
        for task, gap in row.tasks.items():
            test = analysis.tests.get(row.at._replace(task=task))
            if gap.judged and not gap.clear and test and test.significant:
                bounds = wording.interval(gap.low, gap.high, "+.1f")
                text = f"{row.label}, {task}: {row.contrast.title} is {gap.size:+.1f} ({bounds})"
                yield Case(text, _sides(row, task))


def _unjudged(analysis: Analysis) -> Iterator[Case]:
    for row in analysis.differences:
        for task in (task for task, gap in row.tasks.items() if not gap.judged):
            yield Case(f"{row.label}, {task}", _sides(row, task))


def _diverged(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.study.probes:
        if lost := sum(run.diverged for run in cell.replicates):
            yield of_cell(cell, f"{lost} of {len(cell.replicates)}")


def _truncated(analysis: Analysis) -> Iterator[Case]:
    for cell in analysis.study.probes:
        if cut := cell.outcome.truncated:
            text = f"{cell.at.model}, {cell.at.task}: {wording.counted(cut, 'example')}"
            yield Case(text, [cell.at])


def _test_examples(analysis: Analysis, count: str) -> Iterator[Case]:
    for data in [*analysis.study.tasks.values(), *analysis.study.corpora.values()]:
        if n := getattr(data, count):
            share = f"{n:,} of {wording.counted(data.counts['test'], 'test example')}"
            yield of_data(analysis.study, data, share)


def _imbalanced(analysis: Analysis) -> Iterator[Case]:
    for task in analysis.study.tasks.values():
        if task.metric == "accuracy" and (found := fairness.imbalance(task.test_labels())):
            yield of_data(analysis.study, task, found)


def _mixed_tokenizers(analysis: Analysis) -> Iterator[Case]:
    scored: dict[str, list[TrainedModel]] = defaultdict(list)
    for model in analysis.study.models.values():
        if model.corpus:
            scored[model.corpus.name].append(model)
    for corpus, models in scored.items():
        if (n := tokenizers(models)) > 1:
            yield Case(f"{corpus}: {n} tokenizers among {wording.listed(m.name for m in models)}")


def _mixed_first_turns(analysis: Analysis) -> Iterator[Case]:
    fits = [(m.name, m.outcome.fit) for m in analysis.study.models.values() if m.outcome.fit]
    without = {fit.corpus for _, fit in fits if not fit.first_turns}
    for name, fit in fits:
        if fit.first_turns and fit.corpus in without:
            yield Case(f"{name} is scored on the first turns of {fit.corpus} too")


def _lossy_tokenizers(analysis: Analysis) -> Iterator[Case]:
    for model in analysis.study.models.values():
        if fit := model.outcome.fit:
            unknown = f"{fairness.percent(fit.unknown_share)} of its tokens are unknown"
            losses = {"it loses case": fit.loses_case, unknown: fit.unknown_share > 0}
            if found := " and ".join(loss for loss in losses if losses[loss]):
                yield Case(f"{model.name}: {found}")


def _one_training(analysis: Analysis) -> Iterator[Case]:
    study = analysis.study
    whole = [model for model in study.models.values() if not model.outcome.snapshot]
    runs = Counter(model.slot[:2] for model in whole)
    for model in whole if len(runs) > 1 else ():
        if runs[model.slot[:2]] == 1 and model.slot[1] != "none":
            yield of_model(study, model, wording.model_name(*model.slot[:2]))


def _reversed(analysis: Analysis) -> Iterator[Case]:
    for row in analysis.correlations:
        if row.leading and REVERSED in row.notes:
            setting = wording.setting_name(row.setting, analysis.study)
            yield Case(f"{setting}, {wording.task_name(row)}: pooled r is {row.pearson_r:+.2f}")


def _in_study(find: Callable[[Study], Iterable[Case]]) -> Callable[[Analysis], Iterable[Case]]:
    return lambda analysis: find(analysis.study)


CHECKS: dict[str, tuple[Callable[[Analysis], Iterable[Case]], str]] = {
    **{title: (_in_study(find), advice) for title, (find, advice) in ABSURDITIES.items()},
    "An imbalanced task is judged by accuracy": (_imbalanced, fairness.IMBALANCED),
    "A replicate diverged": (
        _diverged,
        "It is in no mean, and its cell is unfinished. Lower `search.learning_rate`.",
    ),
    "The winner is at the edge of the grid": (
        _at_edge,
        "A better point may lie outside. Add values to `search.learning_rate` or `search.dropout`, "
        "or for dialog training to `finetune.search`. Only the new points will run.",
    ),
    "The best epoch is the last one allowed": (
        _at_cap,
        "Training was still improving, so the figure may be too low. Raise `probe.max_epochs`, or "
        "for dialog training `finetune.epochs`.",
    ),
    "A gap is inside the noise": (
        _in_noise,
        "It has a star, which sees only the noise of seeds, but other test dialogs could reverse "
        "it. Do not quote the star. More `seeds`, or a higher `limit` of the task, narrow the "
        "interval.",
    ),
    "A gap has no verdict": (
        _unjudged,
        "Its noise cannot be measured from one seed or one test dialog. Raise `seeds`, or give the "
        "task more dialogs.",
    ),
    "Inputs were truncated": (
        _truncated,
        "These examples lost their oldest tokens to the model's position limit. A model that is "
        "trained here takes more with `scratch.positions`. For a file with a row per turn, a lower "
        "`context` gives all models the same text.",
    ),
    "Test examples occur in training": (
        lambda analysis: _test_examples(analysis, "test_in_train"),
        "They can be answered from memory, which flatters the figures. Quote `mean_unseen` beside "
        "a task's score, and `perplexity_unseen` for a corpus, or remove them from your own "
        "`file`. A built-in dataset keeps its publisher's splits.",
    ),
    "Test labels never occur in training": (
        lambda analysis: _test_examples(analysis, "unseen_labels"),
        "No probe can predict them, and they count as errors. Raise the task's `limit`, or add "
        "training examples of them to its `file`.",
    ),
    "Perplexities come from different tokenizers": (
        _mixed_tokenizers,
        "They cannot be compared. Quote bits per byte, which is the column `bits_per_byte`.",
    ),
    "Only some perplexities include first turns": (
        _mixed_first_turns,
        "They are measured on other text than the rest, so neither they nor their bits per byte "
        "can be compared or correlated with it. Give all models the same `finetune.first_turns`.",
    ),
    "A tokenizer loses case or words": (
        _lossy_tokenizers,
        "Its model predicts an easier text, which flatters both measures of fit. Raise the "
        "`vocabulary` of a model that is trained here, or set `correlate: false` on it.",
    ),
    "A dialog model was trained only once": (
        _one_training,
        "Replicates vary the probe alone, so a comparison between models rests on one training "
        "run each. With `finetune.seeds` at 3 or more, differences cover the noise of training "
        "too. A correlation gains nothing from seeds, only from more models.",
    ),
    "A pooled correlation and its groups differ in sign": (
        _reversed,
        "It reflects the gap between scratch and pretrained models. Quote the groups, or set "
        "`correlate: false` on the models of one of them.",
    ),
}


def cautions(analysis: Analysis) -> list[Caution]:
    return [
        Caution(title, advice, cases)
        for title, (find, advice) in CHECKS.items()
        if (cases := merged(find(analysis)))
    ]
