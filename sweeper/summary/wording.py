"""How names, numbers and caveats are put into words, the same way in every output."""

from collections import Counter
from collections.abc import Iterable

from sweeper.outcome import Coordinates
from sweeper.summary.correlation import Correlation, Setting
from sweeper.summary.study import Model, Study, caveats_of

MISSING = "-"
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


def model_name(name: str, dialog_training: str) -> str:
    """Ordered training is the rule, so only a departure from it is named."""
    return f"{name}, shuffled" if dialog_training == "shuffled" else name


def trained_name(model: Model, study: Study) -> str:
    name, training, seed = model.slot
    siblings = sum(slot[:2] == (name, training) for slot in study.models)
    untuned = training == "none" and any(s[0] == name and s[1] != training for s in study.models)
    label = f"{name}, not fine-tuned" if untuned else model_name(name, training)
    return f"{label}, seed {seed}" if siblings > 1 else label


def probe_name(at: Coordinates | Setting) -> str:
    perturbed = "" if at.perturbation == "none" else f", {at.perturbation}"
    return f"{at.method} on {at.representation}{perturbed}"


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


def progress(study: Study) -> str:
    states = Counter(cell.outcome.state for cell in study.cells.values())
    rest = "".join(f", {states[s]:,} {s}" for s in ("pending", "failed") if states[s])
    return f"{states['complete']:,} of {counted(len(study.cells), 'cell')} complete{rest}"


def caveats(study: Study) -> list[str]:
    """What a reader must know before taking any figure for a full-size result."""
    used = [*study.tasks.values(), *study.corpora.values()]
    lines = [
        sentence.format(listed(names, most=len(names)))
        for caveat, sentence in _CAVEATS.items()
        if (names := [data.name for data in used if caveat in caveats_of(data)])
    ]
    for sweep in study.sweeps:
        if sweep.limit is not None:
            lines.append(f"{sweep.name} is a rehearsal, limited to {sweep.limit:,} per split.")
        if sweep.overrides:
            lines.append(f"{sweep.name} was overridden: {'; '.join(sweep.overrides)}")
    return list(dict.fromkeys(lines))
