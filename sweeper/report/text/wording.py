"""How names, numbers and caveats are put into words, the same way in every output."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from sweeper.report.text import fairness
from sweeper.results.outcome import DataOutcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.correlation import Correlation, Setting
from sweeper.stats.study import (
    DATA_CAVEATS,
    Cell,
    Study,
    TrainedModel,
    caveats_of,
    task_caveats,
    unseen,
)

MISSING = "-"
METRICS = {"accuracy": "accuracy", "macro_f1": "macro-F1", "mcc": "MCC"}
NO_VERDICT = "that takes at least two seeds and two test dialogs"
ONE_TRAINING = "A model was trained only once, so another training run could differ."
_UNITS = {"days": 86400, "h": 3600, "min": 60, "s": 1}
_CAVEATS = {
    "synthetic": "Results on synthetic data ({}) say nothing about real dialogs.",
    "partial": "The data is partial ({}): the files do not have the publisher's counts.",
    "limited": "The data is limited to a sample ({}).",
}


def number(value: float | None, spec: str = ".1f") -> str:
    return MISSING if value is None else format(value, spec)


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, ".3f")


def interval(low: float | None, high: float | None, spec: str = "+.2f") -> str:
    return MISSING if low is None else f"{number(low, spec)} to {number(high, spec)}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    unique = list(dict.fromkeys(names))
    rest = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + rest


def metric_name(study: Study) -> str:
    first, *others = study.metrics or ["accuracy"]
    return "score" if others else METRICS[first]


def axis_name(metric: str) -> str:
    return "test accuracy (%)" if metric == "accuracy" else f"test {METRICS[metric]} (x 100)"


def scale(study: Study) -> str:
    """The caption that says which metric a table's figures are, and on what scale."""
    if set(study.metrics) <= {"accuracy"}:
        return "Test accuracy in percent"
    tasks = defaultdict(list)
    for task in study.tasks.values():
        tasks[METRICS[task.metric]].append(task.name)
    each = (f"{metric} for {', '.join(names)}" for metric, names in tasks.items())
    which = f" ({'; '.join(each)})" if study.metrics[1:] else ""
    return f"Test {metric_name(study)} times 100{which}"


def overlap(task: DataOutcome) -> str:
    total = task.counts["test"]
    if not unseen(task):
        return (
            f"All {total:,} test examples of {task.name} were seen in training, so it has no score "
            "on unseen dialogs."
        )
    return (
        f"Of the {total:,} test examples of {task.name}, {task.test_in_train:,} were seen in "
        f"training, and its unseen score rests on the other {unseen(task):,}."
    )


def unseen_score(cell: Cell) -> str:
    """A sentence on a scored cell, whose task has test examples that were seen in training."""
    if cell.mean_unseen is None:
        return overlap(cell.task)
    return (
        f"On the {counted(unseen(cell.task), 'test example')} of {cell.task.counts['test']:,} not "
        f"seen in training, it is {cell.mean_unseen:.1f}."
    )


def model_name(name: str, dialog_training: str) -> str:
    return name if dialog_training == "none" else f"{name}, {dialog_training}"


def point_name(model: TrainedModel, study: Study) -> str:
    """The shortest unambiguous name for all of a model's seeds together."""
    name, training, _ = model.slot
    twins = any(slot[0] == name and slot[1] != training for slot in study.models)
    return model_name(name, training) if twins or training == "shuffled" else name


def trained_name(model: TrainedModel, study: Study) -> str:
    seeds = sum(slot[:2] == model.slot[:2] for slot in study.models)
    return point_name(model, study) + (f", seed {model.slot[2]}" if seeds > 1 else "")


def task_name(row: Correlation) -> str:
    return row.tasks[0] if len(row.tasks) == 1 else f"average of {len(row.tasks)} tasks"


def perturbed(name: str, at: Coordinates | Setting) -> str:
    return name if at.perturbation == "none" else f"{name}, {at.perturbation}"


def probe_name(at: Coordinates | Setting) -> str:
    return perturbed(f"{at.method} on {at.representation}", at)


def setting_name(setting: Setting, study: Study) -> str:
    return probe_name(setting) + (f" ({setting.corpus})" if len(study.corpora) > 1 else "")


def cell_name(at: Coordinates) -> str:
    return f"{model_name(at.model, at.dialog_training)}: {probe_name(at)}, {at.task}"


def estimates(row: Correlation) -> list[str]:
    """The entries under `ESTIMATE_HEADS`."""
    return [
        str(row.n),
        number(row.pearson_r, "+.2f"),
        interval(row.pearson_low, row.pearson_high),
        p_value(row.pearson_p),
        number(row.spearman_r, "+.2f"),
        p_value(row.spearman_p),
    ]


ESTIMATE_HEADS = ("n", "r", "95% interval", "p", "rho", "p")
UNADJUSTED = (
    "The p-values are not adjusted for the number of rows, so a small one alone is no finding."
)


def no_correlation(study: Study) -> str:
    """Why a study has no point to correlate."""
    scored = [m for m in study.models.values() if m.outcome.fit and not m.outcome.snapshot]
    if outside := [model.name for model in scored if model.outcome.group is None]:
        return (
            f"No correlation was computed, because it leaves out {listed(outside)}. Set "
            "`correlate: true` on a model to include it. That is the default only for models that "
            "were trained on dialog."
        )
    if scored:
        return "No correlation was computed, because no model with a perplexity has been probed."
    if study.corpora:
        return "No correlation was computed, because no model's scoring has finished."
    return (
        "No correlation was computed, because no model has a perplexity. That takes a `corpus`, "
        "and models that can generate text."
    )


def progress(study: Study) -> str:
    states = Counter(cell.outcome.state for cell in study.cells.values())
    rest = "".join(f", {states[s]:,} {s}" for s in ("pending", "failed") if states[s])
    return f"{states['complete']:,} of {counted(len(study.cells), 'cell')} complete{rest}"


def caveats(study: Study) -> list[str]:
    """What a reader must know before taking any figure for a full-size result."""
    used = [*study.tasks.values(), *study.corpora.values()]
    lines = []
    for caveat, sentence in _CAVEATS.items():
        among = study.tasks.values() if caveat == "limited" else used
        if names := [data.name for data in among if caveat in caveats_of(data)]:
            lines.append(sentence.format(listed(names, most=len(names))))
    if names := [corpus.name for corpus in study.corpora.values() if corpus.limited]:
        lines.append(f"Dialog training or scoring used a sample of the corpus ({listed(names)}).")
    for sweep in study.sweeps:
        if sweep.limit is not None:
            lines.append(f"{sweep.name} is a rehearsal, limited to {sweep.limit:,} per split.")
        if sweep.overrides:
            lines.append(f"{sweep.name} was overridden: {'; '.join(sweep.overrides)}.")
    return list(dict.fromkeys([*lines, *_cut_decoders(study), *_foreign_separators(study)]))


def _foreign_separators(study: Study) -> Iterator[str]:
    scored = (model for model in study.models.values() if model.outcome.fit)
    return fairness.foreign_separators({m.name: m.outcome.foreign_separator for m in scored})


def _cut_decoders(study: Study) -> Iterator[str]:
    """A sentence for each decoder that was cut.

    The tasks are named only where sweeps with different decoders share a row.
    """
    rows: dict[tuple[str, str], dict[int | None, list[str]]] = defaultdict(dict)
    for at, cell in study.cells.items():
        rows[at.model, at.method].setdefault(cell.outcome.decoder_layers, []).append(at.task)
    methods: dict[tuple[str, int], list[str]] = defaultdict(list)
    for (model, method), cuts in rows.items():
        for layers in filter(None, cuts):
            tasks = f" ({listed(cuts[layers], most=len(cuts[layers]))})" if len(cuts) > 1 else ""
            methods[model, layers].append(method + tasks)
    for (model, layers), names in methods.items():
        blocks = "block" if layers == 1 else f"{layers} blocks"
        yield f"The decoder of {model} was cut to its first {blocks} for {', '.join(names)}."


def left_out(study: Study) -> list[str]:
    several = len(study.sweeps) > 1
    return [
        f"In {sweep.name}, {line}" if several else line
        for sweep in study.sweeps
        for line in sweep.left_out
    ]


def stamp(study: Study, *, of_fit: bool = False) -> str:
    """The caveats in a few words, for a figure that may be used without its report.

    The corpus's caveats belong only on a figure `of_fit`, which shows how well models predict the
    corpus.
    """
    of_tasks = task_caveats(study.tasks.values(), study.sweeps)
    of_corpora = {c for corpus in study.corpora.values() for c in caveats_of(corpus) if of_fit}
    parts = [
        f"{' and '.join(c for c in DATA_CAVEATS if c in found)} {noun}"
        for noun, found in (("data", of_tasks), ("corpus", of_corpora - of_tasks))
        if found
    ]
    parts += ["a decoder was cut"] if any(_cut_decoders(study)) else []
    if of_fit and any(_foreign_separators(study)):
        parts.append("a perplexity under an unfamiliar separator")
    return "; ".join(parts).capitalize()


def capitalized(text: str) -> str:
    """Capitalize only the first letter, since `str.capitalize` would turn GloVe into Glove."""
    return text[:1].upper() + text[1:]


def duration(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    count = seconds / _UNITS[unit]
    return f"{count:,.{int(count < 10)}f} {unit}"
