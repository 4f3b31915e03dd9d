"""How names and numbers are put into words, the same way in every output."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sweeper.report.analysis import Analysis
from sweeper.results.outcome import DataOutcome
from sweeper.space.cells import QUESTION
from sweeper.space.coordinates import Coordinates
from sweeper.stats.best import CHOSEN
from sweeper.stats.contrasts import ASKED, BEST, PERTURBATIONS, Contrast, Pair
from sweeper.stats.correlation import Correlation, Note, Setting
from sweeper.stats.differences import Gap
from sweeper.stats.merged import Cell, Subject, TrainedModel, unseen
from sweeper.stats.significance import LEVEL

MISSING = "-"
UNJUDGED = "cannot be judged from one seed or one test dialog"
METRICS = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "mcc": "MCC",
    "auroc": "AUROC",
    "recall_at_1": "recall at 1% false alarms",
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
}
MEASURES = {"perplexity": "perplexity", "bits_per_byte": "bits per byte"}
SIDES = {  # by the name of a contrast
    "embeddings": ("embeddings", "states"),
    "glove": ("combined", "GloVe"),
    "order": ("ordered", "shuffled"),
    "msp": ("MSP", "MLP"),
    "weights": ("trained weights", "random weights"),
    "labels": ("true labels", "permuted labels"),
    "history": ("the whole dialog", "the current turn alone"),
    "models": ("one model", "another"),
    "best": ("one model's best probe", "another's"),
    "snapshots": ("a snapshot", "its model"),
    "words": ("a model's best probe", "bag-of-words"),
    "asked": ("a model's best probe", "zero-shot"),
    "methods": ("one method", "another"),
    "layers": ("a layer", "the last"),
    "poolings": ("another pooling", "the mean"),
    "perturbations": ("unperturbed", "perturbed"),
}
_NOTES: dict[Note, str] = {
    "few_points": "fewer than three models",
    "flat_fit": "no variance in {fit}",
    "flat_score": "no variance in {score}",
    "few_models": "too few independent models for a verdict",
    "related": "related models count once in p and the interval",
    "mixed": "tokenizers differ",
    "reversed": "the pooled sign differs from the groups'",
}
_UNITS = {"days": 86400, "h": 3600, "min": 60, "s": 1}


def number(value: float | None, spec: str = ".1f") -> str:
    return MISSING if value is None else format(value, spec)


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, ".3f")


def bound(value: float, spec: str) -> str:
    """The end of an interval, which is never rounded to zero: its sign is the verdict."""
    if value and not float(format(value, spec)):
        side = "above" if value > 0 else "below"
        return f"{value:+.1g}" if abs(value) >= 1e-4 else f"just {side} 0"
    return format(value, spec)


def interval(low: float | None, high: float | None, spec: str = "+.2f") -> str:
    return MISSING if low is None or high is None else f"{bound(low, spec)} to {bound(high, spec)}"


def estimate(gap: Gap, unit: str = "") -> str:
    bounds = f" (95% interval {interval(gap.low, gap.high, '.1f')})" if gap.judged else ""
    return f"{gap.size:.1f}{unit}{bounds}"


def points(gap: Gap) -> str:
    bounds = f" (95% interval {interval(gap.low, gap.high, '+.1f')})" if gap.judged else ""
    return f"{gap.size:.1f} points{bounds}"


def lead(sides: Sequence[str], gap: Gap) -> str:
    """Who is ahead, and by how much. `gap` is the first side less the second."""
    first, second = sides
    if gap.size < 0:
        first, second, gap = second, first, Gap(-gap.size, -gap.high, -gap.low)
    if gap.clear:
        return f"{first} beats {second} by {points(gap)}"
    doubt = "may be chance" if gap.judged else UNJUDGED
    return f"{first} leads {second} by {points(gap)}, which {doubt}"


def relation(row: Correlation) -> str:
    """The verdict on a correlation of enough models."""
    if row.established:
        way = "higher" if (row.pearson_r or 0) < 0 else "lower"
        return f"Models that predict dialogs better score {way} when they are probed."
    said = "These models leave open whether predicting dialogs better goes with a higher score"
    if "reversed" in row.notes:
        return f"{said}: among models of one kind, the trend is the opposite of that over all."
    if row.pearson_p is not None and row.pearson_p < LEVEL:  # so its interval seems to settle it
        return f"{said}: they lie near a line, but their order may be chance."
    return f"{said}."


def duration(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    count = seconds / _UNITS[unit]
    return f"{count:,.{int(count < 10)}f} {unit}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    unique = list(dict.fromkeys(names))
    rest = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + rest


def tasks(names: Sequence[str], analysis: Analysis, joined: str = "and") -> str:
    """Some of the tasks, in a few words."""
    if len(names) <= 2:
        return f" {joined} ".join(names)
    if len(names) < len(analysis.tasks):
        return f"{len(names)} of the {len(analysis.tasks)} tasks"
    return f"{'all' if joined == 'and' else 'any of the'} {len(names)} tasks"


def tested_on(task: DataOutcome) -> str:
    return task.transfer[1] if task.transfer else task.name


def capitalized(text: str) -> str:
    """Capitalize only the first letter, since `str.capitalize` would turn GloVe into Glove."""
    return text[:1].upper() + text[1:]


def metric_name(analysis: Analysis) -> str:
    first, *others = analysis.metrics or ["accuracy"]
    return "score" if others else METRICS[first]


def axis_name(metric: str) -> str:
    return f"score ({METRICS[metric]})"


def model_name(subject: Subject) -> str:
    return subject.model if subject.dialog_training == "none" else ", ".join(subject)


def short_name(subject: Subject, analysis: Analysis) -> str:
    """A model's name, with its dialog training only where a reader would not assume it."""
    if subject.dialog_training == "shuffled":
        return f"{subject.model} (shuffled)"
    has_twin = subject.dialog_training != "none" and (subject.model, "none") in analysis.trainings
    return f"{subject.model} (fine-tuned)" if has_twin else subject.model


def trained_name(model: TrainedModel, analysis: Analysis) -> str:
    seed = f", seed {model.outcome.model_seed}" if analysis.trainings[model.subject][1:] else ""
    return short_name(model.subject, analysis) + seed


def task_name(row: Correlation) -> str:
    return row.tasks[0] if len(row.tasks) == 1 else f"average of {len(row.tasks)} tasks"


def perturbed(name: str, at: Coordinates | Setting) -> str:
    return name if at.perturbation == "none" else f"{name}, {at.perturbation}"


def probe_name(at: Coordinates | Setting) -> str:
    if at.representation == CHOSEN:
        return "the probe that each fold chose"
    if at.representation == QUESTION:
        return at.method
    return perturbed(f"{at.method} on {at.representation}", at)


def setting_name(setting: Setting, analysis: Analysis) -> str:
    is_best = setting.representation == CHOSEN
    probe = f"{setting.method} on the best layer" if is_best else probe_name(setting)
    return probe + (f" ({setting.corpus})" if len(analysis.corpora) > 1 else "")


def cell_name(cell: Cell) -> str:
    return f"{model_name(cell.subject)}: {probe_name(cell.at)}, {cell.at.task}"


def contrast_name(contrast: Contrast) -> str:
    return " minus ".join(SIDES[contrast.name])


def pair_name(pair: Pair) -> str:
    """Names what the two sides have in common, and the sides where the contrast does not."""
    contrast, (at, rival) = pair.contrast, pair.sides
    name = at.model if contrast.axis == "dialog_training" else model_name(pair.one.subject)
    if contrast is ASKED:
        return f"{name}: its best probe minus {rival.method}"
    axes = ["method", "representation", "perturbation"]
    if contrast.axis == "model":
        name, axes = f"{at.model} minus {rival.model}", ["dialog_training", *axes]
    shared = [getattr(at, axis) for axis in axes if axis != contrast.axis]
    if contrast.axis == "representation" and contrast.values and pair.one.readout.pooling:
        shared.append(f"pooled as :{pair.one.readout.pooling}")
    if contrast is BEST:
        shared.append(f"against {probe_name(rival)}")
    elif contrast is PERTURBATIONS:
        shared.append(f"against {rival.perturbation}")
    elif contrast.values and rival.model != at.model:
        shared.append(f"against {rival.model}")
    elif not contrast.values and contrast.axis != "model":
        shared.append(" minus ".join(getattr(side, contrast.axis) for side in pair.sides))
    return f"{name}: {', '.join(part for part in shared if part != 'none')}"


def notes(row: Correlation) -> list[str]:
    return [_NOTES[note].format(fit=MEASURES[row.measure], score=row.metric) for note in row.notes]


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


def progress(analysis: Analysis) -> str:
    states = Counter(cell.outcome.state for cell in analysis.cells.values())
    rest = "".join(f", {states[s]:,} {s}" for s in ("pending", "failed") if states[s])
    return f"{states['complete']:,} of {counted(len(analysis.cells), 'cell')} complete{rest}"
