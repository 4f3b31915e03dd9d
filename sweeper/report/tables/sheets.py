"""The report's tables as plain records, which the terminal, HTML, Markdown and LaTeX all print."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.report.text.wording import MISSING, number, p_value
from sweeper.space.coordinates import Coordinates
from sweeper.stats import published
from sweeper.stats.correlation import Correlation
from sweeper.stats.differences import Gap, average
from sweeper.stats.merged import AVERAGE, Cell, Subject, grouped, mean_and_sd, overlaps, unseen
from sweeper.stats.mistakes import class_scores

BOLD = "Bold: clearly ahead of the model's other rows, or of the column if it has only one."
STAR = "*: Li's mark for the higher of embeddings and states, which allows only for seeds."
FOLDS = (
    "Under folds, ± is only the spread over their draws. The highest score is partly the luckiest, "
    "so quote the best probe's."
)
UNFINISHED = "†: unfinished, and so in no statistic."


class Field(NamedTuple):
    text: str
    bold: bool = False
    mark: str = ""
    small: str = ""  # a deviation or an interval
    hint: str = ""  # the page shows it on hover
    state: str = ""  # of a cell that is not complete
    cell: Coordinates | None = None  # the page links to it


class Section(NamedTuple):
    title: str
    rows: Sequence[Sequence[Field]]
    aside: str = ""


@dataclass(frozen=True)
class Sheet:
    caption: str
    heads: Sequence[str]
    names: int  # so many columns name a row, and the others hold its figures
    sections: Sequence[Section]
    stacked: bool = False  # a field's `small` text goes under its figure, and not beside it

    def __bool__(self) -> bool:
        return any(section.rows for section in self.sections)

    @property
    def align(self) -> str:
        return "l" * self.names + "r" * (len(self.heads) - self.names)

    @property
    def columns(self) -> list[tuple[Field, ...]]:
        rows = (row for section in self.sections for row in section.rows)
        return list(zip(*rows, strict=True))


def _row(*texts: str) -> list[Field]:
    return [Field(text) for text in texts]


def _across(columns: Iterable[Any], fields: Mapping[Any, Field]) -> list[Field]:
    return [fields.get(column, Field(MISSING)) for column in columns]


def _by_model(cells: Iterable[Cell]) -> dict[Subject, list[list[Cell]]]:
    """The rows of each model. A row is one probe's cells on all tasks."""
    return grouped(grouped(cells, lambda cell: cell.row).values(), lambda row: row[0].subject)


def _figure(mean: float | None, sd: float | None = None, state: str = "complete") -> Field:
    field = Field(number(mean), small="" if sd is None else f"±{sd:.1f}")
    if state == "complete":
        return field
    return Field(state, state=state) if mean is None else field._replace(mark="†", state=state)


def accuracy(analysis: Analysis) -> Sheet:
    """The main table, in the papers' layout."""
    tasks = analysis.tasks.values()
    heads: dict[object, str] = {}
    for task in tasks:
        heads[task.name] = task.name
        if overlaps(task) and unseen(task):
            heads[task.name, "unseen"] = f"{task.name} (unseen)"
    averaged = [task for task in tasks if not task.transfer]
    if len(averaged) > 1 and len(analysis.metrics) == 1:
        heads[AVERAGE] = AVERAGE

    def figures(fields: dict[Any, Field], means: Iterable[float | None]) -> list[Field]:
        known = [mean for mean in means if mean is not None]
        mean = fmean(known) if known and len(known) == len(averaged) else None
        return _across(heads, fields | {AVERAGE: _figure(mean)})

    def row(cells: Sequence[Cell]) -> list[Field]:
        at, fields = cells[0].at, dict[Any, Field]()
        for cell in cells:
            fields[cell.at.task] = _score(cell, analysis)
            spread = mean_and_sd(cell.unseen_scores)
            fields[cell.at.task, "unseen"] = _figure(*spread, cell.outcome.state)
        names = _row(at.method, wording.perturbed(at.representation, at))
        return names + figures(
            fields, (c.mean for c in cells if c.complete and not c.task.transfer)
        )

    majority = figures({t.name: _figure(t.majority) for t in tasks}, (t.majority for t in averaged))
    sections = [Section("", [_row("majority", "") + majority])] + [
        Section(wording.model_name(subject), list(map(row, rows)), _mean_fit(subject, analysis))
        for subject, rows in _by_model(analysis.probes).items()
    ]
    marks = {
        BOLD: analysis.leaders,
        STAR: any(test.starred for test in analysis.tests.values()),
        FOLDS: any(task.folds for task in tasks),
        UNFINISHED: any(cell.scored and not cell.complete for cell in analysis.probes),
    }
    caption = [f"{_scale(analysis)}, ± its standard deviation over seeds."]
    caption += [meaning for meaning, is_used in marks.items() if is_used]
    caption += [wording.overlap(task) for task in tasks if overlaps(task)]
    caption += [
        f"In {task.name}, {wording.counted(task.unseen_labels, 'test label')} cannot be predicted, "
        "for want of a training example."
        for task in tasks
        if task.unseen_labels
    ]
    return Sheet(" ".join(caption), ["method", "representation", *heads.values()], 2, sections)


def _score(cell: Cell, analysis: Analysis) -> Field:
    field = _figure(cell.mean, cell.sd, cell.outcome.state)
    hints = [f"n = {len(cell.scored)}", cell.outcome.reason]
    if test := analysis.tests.get(cell.at):
        hints.append(f"seed noise only: Welch p {p_value(test.p)}, Holm p {p_value(test.holm_p)}")
        field = field._replace(mark="*" if test.starred else "")
    hint = "; ".join(filter(None, hints))
    return field._replace(bold=cell.at in analysis.leaders, hint=hint, cell=cell.at)


def _scale(analysis: Analysis) -> str:
    if set(analysis.metrics) <= {"accuracy"}:
        return "Test accuracy in percent"
    tasks = grouped(analysis.tasks, lambda name: wording.METRICS[analysis.tasks[name].metric])
    each = "; ".join(f"{metric} for {', '.join(names)}" for metric, names in tasks.items())
    which = f" ({each})" if len(tasks) > 1 else ""
    return f"Test {wording.metric_name(analysis)} times 100{which}"


def _mean_fit(subject: Subject, analysis: Analysis) -> str:
    if not (own := [fit for model, fit in analysis.fits if model.subject == subject]):
        return ""
    perplexity, bits = fmean(f.perplexity for f in own), fmean(f.bits_per_byte for f in own)
    runs = f", mean of {len(own)} runs" if own[1:] else ""
    return f"perplexity {perplexity:,.1f}, {bits:.3f} bits per byte{runs}"


def significance(analysis: Analysis) -> Sheet:
    fields = {
        at: Field(p_value(test.p), small=f"({p_value(test.holm_p)})")
        for at, test in analysis.tests.items()
    }
    tested = (analysis.cells[at] for at in fields)
    rows = []
    for cell in {cell.row: cell for cell in tested if cell.readout.vectors == "states"}.values():
        pooling = cell.readout.pooling and f", pooled as :{cell.readout.pooling}"
        probe = wording.perturbed(cell.at.method + pooling, cell.at)
        columns = (cell.at._replace(task=task) for task in analysis.tasks)
        rows.append(_row(wording.model_name(cell.subject), probe) + _across(columns, fields))
    caption = (
        "Welch's p between embeddings and states. It sees seed noise only, and the table of "
        "differences has the verdicts. In brackets, p after Holm's adjustment for all "
        f"{wording.counted(len(fields) // 2, 'test')}."
    )
    return Sheet(caption, ["model", "method", *analysis.tasks], 2, [Section("", rows)], True)


def against_papers(analysis: Analysis) -> Sheet:
    papers = {c.at: figure for c in analysis.probes if (figure := published.accuracy_of(c))}
    tasks = [task for task in analysis.tasks if any(at.task == task for at in papers)]
    sections = []
    for subject, rows in _by_model(analysis.cells[at] for at in papers).items():
        lines = []
        for cells in rows:
            ours = {c.at.task: _figure(c.mean, c.sd) for c in cells}
            theirs = {c.at.task: _figure(papers[c.at].value, papers[c.at].sd) for c in cells}
            lines.append(_row(wording.probe_name(cells[0].at), "ours") + _across(tasks, ours))
            lines.append(_row("", papers[cells[0].at].source) + _across(tasks, theirs))
        sections.append(Section(wording.model_name(subject), lines))
    caption = (
        "Test accuracy, ours above the paper's, where model, task, method and data are theirs."
    )
    return Sheet(caption, ["probe", "source", *tasks], 2, sections)


def fits(analysis: Analysis) -> Sheet:
    heads = ["model", "group", "perplexity", "unseen only", "bits per byte", "unknown tokens"]
    if any(map(published.perplexity_of, analysis.models.values())):
        heads.append("published perplexity")
    rows = {}
    for model, fit in analysis.fits:
        theirs = published.perplexity_of(model)
        rows[model.slot] = _row(
            wording.trained_name(model, analysis),
            model.outcome.group or MISSING,
            number(fit.perplexity, ",.1f"),
            number(fit.perplexity_unseen, ",.1f"),
            number(fit.bits_per_byte, ".3f"),
            number(fit.unknown_share, ".2%"),
            f"{theirs.value:.1f} ({theirs.source})" if theirs else MISSING,
        )[: len(heads)]
    caption = (
        "Fit to the test dialogs. Unseen only: perplexity without the dialogs that also occur in "
        "training. Perplexities compare only under one tokenizer, and bits per byte under any. "
        "Unknown tokens and a loss of case flatter both."
    )
    if uncased := [model.name for model, fit in analysis.fits if fit.loses_case]:
        caption += f" Case is lost by {wording.listed(uncased)}."
    corpora = analysis.scored_on.items()
    return Sheet(caption, heads, 2, [Section(c, [rows[m.slot] for m in own]) for c, own in corpora])


def correlations(rows: Sequence[Correlation], analysis: Analysis) -> Sheet:
    notes = list(dict.fromkeys(note for row in rows for note in wording.notes(row)))
    marks = {note: str(n) for n, note in enumerate(notes, 1)}

    def line(row: Correlation) -> list[Field]:
        return _row(
            wording.task_name(row),
            row.group,
            str(row.n),
            number(row.pearson_r, "+.2f"),
            wording.interval(row.pearson_low, row.pearson_high),
            p_value(row.pearson_p),
            number(row.spearman_r, "+.2f"),
            p_value(row.spearman_p),
            ",".join(marks[note] for note in wording.notes(row)),
        )

    settings = grouped(rows, lambda row: (row.setting, wording.MEASURES[row.measure]))
    sections = [
        Section(wording.setting_name(setting, analysis), list(map(line, own)), f"against {measure}")
        for (setting, measure), own in settings.items()
    ]
    caption = (
        f"Fit against test {wording.metric_name(analysis)} over n models: Pearson's r and "
        "Spearman's rho. Negative: a better fit, a higher score. The p-values are not adjusted for "
        "the number of rows."
    ) + "".join(f" ({mark}) {wording.capitalized(note)}." for note, mark in marks.items())
    heads = ["task", "models", "n", "r", "95% interval", "p", "rho", "p", "note"]
    return Sheet(caption, heads, 2, sections)


def differences(analysis: Analysis) -> Sheet:
    columns = list(analysis.tasks)
    if columns[1:] and any(map(analysis.is_averaged, analysis.contrasts)):
        columns.append(AVERAGE)
    sections = []
    for contrast, rows in analysis.contrasts.items():
        lines = []
        for pairs in rows:
            fields = {pair.one.at.task: _gap(pair.gap) for pair in pairs}
            if analysis.is_averaged(contrast):
                fields[AVERAGE] = _gap(average(pairs))
            lines.append(_row(wording.pair_name(pairs[0])) + _across(columns, fields))
        sections.append(Section(wording.capitalized(wording.contrast_name(contrast)), lines))
    judged = sum(pair.gap.judged for pair in analysis.differences)
    caption = (
        f"Differences in points of {wording.metric_name(analysis)}, with 95% intervals that are "
        f"adjusted for {wording.counted(judged, 'comparison')}. Bold: the interval excludes zero. "
        "An average's bounds are the means of its tasks' bounds."
    )
    return Sheet(caption, ["", *columns], 1, sections, stacked=True)


def _gap(gap: Gap) -> Field:
    bounds = wording.interval(gap.low, gap.high, "+.1f") if gap.judged else ""
    return Field(f"{gap.size:+.1f}", gap.clear, small=bounds)


def classes(analysis: Analysis) -> Sheet:
    sections = []
    for task, cell in analysis.best.items():
        scores = (own for run in cell.scored for own in class_scores(cell, run) if own.support)
        rows = []
        for (label, support), runs in grouped(scores, lambda s: (s.label, s.support)).items():
            means = (
                fmean(getattr(s, name) for s in runs) for name in ("precision", "recall", "f1")
            )
            rows.append(_row(label, f"{support:,}", *map(number, means)))
        probe = f"{wording.model_name(cell.subject)}: {wording.probe_name(cell.at)}"
        sections.append(Section(task, rows, probe))
    caption = (
        "Each class of the test data, for the cell that is best on validation data. The figures "
        "are percentages, and means over the replicates."
    )
    return Sheet(caption, ["class", "examples", "precision", "recall", "F1"], 1, sections)


def controls(analysis: Analysis) -> Sheet:
    rows: dict[str, list[list[Field]]] = {}
    for cell in analysis.probes:
        selectivity, bits = analysis.selectivity(cell), cell.mean_of("codelength")
        if cell.complete and (selectivity is not None or bits is not None):
            row = _row(
                cell.at.task,
                wording.probe_name(cell.at),
                number(cell.mean),
                number(selectivity, "+.1f"),
                number(bits and bits / 1000, ",.2f"),
                number(cell.mean_of("compression"), ".2f"),
            )
            rows.setdefault(wording.model_name(cell.subject), []).append(row)
    caption = (
        "Selectivity: the score less that of the same probe trained on permuted labels. "
        "Codelength: the online code of the training labels. Compression: the uniform code's "
        "length over that."
    )
    figures = [wording.metric_name(analysis), "selectivity", "codelength (kbit)", "compression"]
    return Sheet(caption, ["task", "probe", *figures], 2, [Section(*own) for own in rows.items()])
