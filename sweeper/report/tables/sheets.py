"""The report's tables as plain records, which HTML, Markdown and LaTeX all print."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from sweeper.report.analysis import Analysis
from sweeper.report.tables.layout import Entry, Row, accuracy_table
from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates
from sweeper.stats import published
from sweeper.stats.correlation import MEASURES, Correlation
from sweeper.stats.diagnostics import ClassScore, class_scores
from sweeper.stats.differences import Gap
from sweeper.stats.study import AVERAGE, Study, TrainedModel
from trainables.models.readout import Readout


@dataclass(frozen=True)
class Field:
    text: str
    bold: bool = False
    mark: str = ""
    small: str = ""  # a deviation or an interval
    hint: str = ""  # the page shows it on hover
    state: str = ""
    cell: Coordinates | None = None  # the page links to it


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Sequence[Field]]
    aside: str = ""


@dataclass(frozen=True)
class Sheet:
    caption: str
    heads: Sequence[str]
    align: str  # l or r for each column
    sections: Sequence[Section]
    stacked: bool = False  # a field's `small` text goes under its figure, and not beside it

    def __bool__(self) -> bool:
        return any(section.rows for section in self.sections)

    @property
    def columns(self) -> list[tuple[Field, ...]]:
        rows = (row for section in self.sections for row in section.rows)
        return list(zip(*rows, strict=True))


def accuracy(analysis: Analysis) -> Sheet:
    def line(row: Row) -> list[Field]:
        return [Field(row.method), Field(row.representation), *map(_entry, row.entries)]

    table = accuracy_table(analysis)
    blocks = [Section(b.model, [line(row) for row in b.rows], b.fit) for b in table.blocks]
    heads = ["method", "representation", *table.columns]
    sections = [Section("", [line(table.majority)]), *blocks]
    return Sheet(table.legend, heads, "ll" + "r" * len(table.columns), sections)


def _entry(entry: Entry) -> Field:
    hints = []
    if cell := entry.cell:
        hints += [f"n = {len(cell.scored)}", cell.outcome.reason]
    if test := entry.test:
        p, holm_p = wording.p_value(test.p), wording.p_value(test.holm_p)
        hints.append(f"seed noise only: Welch p {p}, Holm p {holm_p}")
    hint, at = "; ".join(filter(None, hints)), cell.at if cell else None
    state = "" if entry.state == "complete" else entry.state
    return Field(entry.figure, entry.ahead, entry.mark, entry.spread, hint, state, at)


def significance(analysis: Analysis) -> Sheet:
    rows: dict[tuple[str, str], dict[str, Field]] = defaultdict(dict)
    for at, test in analysis.tests.items():
        pooling = Readout.of(at.representation).pooling
        probe = wording.perturbed(at.method + f", pooled as :{pooling}" * bool(pooling), at)
        rows[wording.model_name(at.model, at.dialog_training), probe][at.task] = Field(
            wording.p_value(test.p), small=f"({wording.p_value(test.holm_p)})"
        )
    tasks = list(analysis.study.tasks)
    lines = [
        [*map(Field, names), *(own.get(task, Field(wording.MISSING)) for task in tasks)]
        for names, own in rows.items()
    ]
    caption = (
        "Welch's p between embeddings and states. It sees seed noise only, and the table of "
        "differences has the verdicts. In brackets, p after Holm's adjustment for all "
        f"{wording.counted(len(analysis.tests) // 2, 'test')}."
    )
    heads = ["model", "method", *tasks]
    return Sheet(caption, heads, "ll" + "r" * len(tasks), [Section("", lines)], stacked=True)


def against_papers(analysis: Analysis) -> Sheet:
    table = accuracy_table(analysis)
    compared = {cell.at.task for cell in analysis.study.probes if published.accuracy_of(cell)}
    columns = {i: task for i, task in enumerate(table.columns) if task in compared}
    tasks, sections = list(columns.values()), []
    for block in table.blocks:
        lines = []
        for row in block.rows:
            ours = [row.entries[i] for i in columns]
            theirs = [published.accuracy_of(e.cell) if e.cell else None for e in ours]
            if source := next((figure.source for figure in theirs if figure), None):
                pairs = [_pair(*both) for both in zip(ours, theirs, strict=True)]
                name = Field(f"{row.method} on {row.representation}")
                lines.append([name, Field("ours"), *(pair[0] for pair in pairs)])
                lines.append([Field(""), Field(source), *(pair[1] for pair in pairs)])
        sections += [Section(block.model, lines)] if lines else []
    caption = (
        "Test accuracy, ours above the paper's, where model, task, method and data are theirs."
    )
    return Sheet(caption, ["probe", "source", *tasks], "ll" + "r" * len(tasks), sections)


def _pair(ours: Entry, theirs: published.Published | None) -> list[Field]:
    if not theirs:
        return [Field(wording.MISSING)] * 2
    return [Field(e.figure, small=e.spread) for e in (ours, Entry(theirs.value, theirs.sd))]


def fits(analysis: Analysis) -> Sheet:
    study = analysis.study
    papers = any(map(published.perplexity_of, study.models.values()))
    heads = ["model", "group", "perplexity", "unseen only", "bits per byte", "unknown tokens"]
    heads += ["published perplexity"] * papers
    rows = defaultdict(list)
    for model in study.models.values():
        if model.corpus:
            rows[model.corpus.name].append([*map(Field, _fit(model, study)[: len(heads)])])
    caption = (
        "Fit to the test dialogs. Unseen only: perplexity without the dialogs that also occur in "
        "training. Perplexities compare only under one tokenizer."
    )
    sections = [Section(corpus, own) for corpus, own in rows.items()]
    return Sheet(caption, heads, "ll" + "r" * (len(heads) - 2), sections)


def _fit(model: TrainedModel, study: Study) -> list[str]:
    specs = {"perplexity": ",.1f", "perplexity_unseen": ",.1f", "bits_per_byte": ".3f"}
    specs["unknown_share"] = ".2%"
    theirs = published.perplexity_of(model)
    return [
        wording.trained_name(model, study),
        model.outcome.group or wording.MISSING,
        *(wording.number(getattr(model.outcome.fit, name), spec) for name, spec in specs.items()),
        f"{theirs.value:.1f} ({theirs.source})" if theirs else wording.MISSING,
    ]


def correlations(rows: Sequence[Correlation], study: Study) -> Sheet:
    lines = defaultdict(list)
    for row in rows:
        texts = [wording.task_name(row), row.group, *wording.estimates(row), "; ".join(row.notes)]
        lines[row.setting, row.measure].append([*map(Field, texts)])
    sections = [
        Section(wording.setting_name(setting, study), own, f"against {MEASURES[measure]}")
        for (setting, measure), own in lines.items()
    ]
    caption = (
        f"Fit against test {wording.metric_name(study)}, one point per model and dialog training, "
        "with its model seeds averaged. Pearson's r with its interval and p; Spearman's rho with "
        f"its permutation p. Negative: a better fit, a higher score. {wording.UNADJUSTED}"
    )
    return Sheet(
        caption, ["task", "models", *wording.ESTIMATE_HEADS, "note"], "llrrrrrrl", sections
    )


def differences(analysis: Analysis) -> Sheet:
    tasks = list(analysis.study.tasks)
    averaged = len(tasks) > 1 and any(row.averaged for row in analysis.differences)
    columns = [*tasks, AVERAGE] if averaged else tasks
    sections = []
    for contrast, rows in analysis.contrasts.items():
        gaps = [
            (row.label, {**row.tasks, AVERAGE: row.average if row.averaged else None})
            for row in rows
        ]
        lines = [[Field(label), *(_gap(own.get(c)) for c in columns)] for label, own in gaps]
        sections.append(Section(wording.capitalized(contrast.title), lines))
    judged = sum(gap.judged for row in analysis.differences for gap in row.tasks.values())
    caption = (
        f"Differences in points of {wording.metric_name(analysis.study)}. The 95% intervals cover "
        "the noise of test dialogs and of seeds, and are adjusted for "
        f"{wording.counted(judged, 'comparison')}; bold where one excludes zero. There is none "
        "with a single seed or a single test dialog. An average covers the tasks shown in its row, "
        "and its bounds are the means of theirs. Models are compared task by task only."
    )
    return Sheet(caption, ["", *columns], "l" + "r" * len(columns), sections, stacked=True)


def _gap(gap: Gap | None) -> Field:
    if not gap:
        return Field(wording.MISSING)
    bounds = f"[{gap.low:+.1f}, {gap.high:+.1f}]" if gap.judged else ""
    return Field(f"{gap.size:+.1f}", gap.clear, small=bounds)


def classes(analysis: Analysis) -> Sheet:
    sections = []
    for task, cell in analysis.best.items():
        runs: dict[str, list[ClassScore]] = defaultdict(list)
        for own in (own for run in cell.scored for own in class_scores(cell, run) if own.support):
            runs[own.label].append(own)
        rows = [
            [Field(label), Field(f"{own[0].support:,}")]
            + [Field(f"{fmean(figures):.1f}") for figures in list(zip(*own, strict=True))[2:]]
            for label, own in runs.items()
        ]
        probe = f"{wording.model_name(*cell.at[:2])}: {wording.probe_name(cell.at)}"
        sections.append(Section(task, rows, probe))
    caption = (
        "Each class of the test split, for the cell that is best on validation data. The figures "
        "are percentages, and means over the replicates."
    )
    return Sheet(caption, ["class", "examples", "precision", "recall", "F1"], "lrrrr", sections)


def controls(study: Study) -> Sheet:
    rows = defaultdict(list)
    for cell in study.probes:
        selectivity, bits = study.selectivity(cell), cell.mean_of("codelength")
        if cell.complete and (selectivity is not None or bits is not None):
            texts = [
                cell.at.task,
                wording.probe_name(cell.at),
                wording.number(cell.mean),
                wording.number(selectivity, "+.1f"),
                wording.number(bits and bits / 1000, ",.2f"),
                wording.number(cell.mean_of("compression"), ".2f"),
            ]
            rows[wording.model_name(*cell.at[:2])].append([*map(Field, texts)])
    caption = (
        "Selectivity: the score less that of the same probe trained on permuted labels. "
        "Codelength: the online code of the training labels. Compression: the uniform code's "
        "length over that."
    )
    heads = [
        "task",
        "probe",
        wording.metric_name(study),
        "selectivity",
        "codelength (kbit)",
        "compression",
    ]
    return Sheet(caption, heads, "llrrrr", [Section(name, own) for name, own in rows.items()])
