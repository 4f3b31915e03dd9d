"""What a reader must know before taking any figure for a full-size result."""

from collections.abc import Iterator

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.notices import Case, Notice, notices
from sweeper.stats.merged import DATA_CAVEATS, caveats_of, grouped, task_caveats


def caveats(analysis: Analysis) -> list[Notice]:
    sweeps = analysis.outcomes
    found = {
        "synthetic": (data.name for data in analysis.data if data.synthetic),
        "partial": (data.name for data in analysis.data if data.partial),
        "limited": (task.name for task in analysis.tasks.values() if task.limited),
        "sampled_corpus": (corpus.name for corpus in analysis.corpora.values() if corpus.limited),
        "rehearsal": (f"{s.name} is limited to {s.limit:,} per split" for s in sweeps if s.limit),
        "overridden": (f"{' '.join(s.overrides)} in {s.name}" for s in sweeps if s.overrides),
        "cut_decoder": _cut_decoders(analysis),
        "separator": _foreign_separators(analysis),
    }
    return notices((key, Case(text)) for key, texts in found.items() for text in texts)


def stamp(analysis: Analysis, *, of_fit: bool = False) -> str:
    """The caveats in a few words, for a figure that may be used without its report.

    The corpus's caveats belong only on a figure `of_fit`, which shows how well models predict the
    corpus.
    """
    of_tasks = task_caveats(analysis.tasks.values(), analysis.outcomes)
    of_corpora = {c for corpus in analysis.corpora.values() for c in caveats_of(corpus) if of_fit}
    parts = [
        f"{' and '.join(c for c in DATA_CAVEATS if c in found)} {noun}"
        for noun, found in (("data", of_tasks), ("corpus", of_corpora - of_tasks))
        if found
    ]
    if any(_cut_decoders(analysis)):
        parts.append("a decoder was cut")
    if of_fit and any(_foreign_separators(analysis)):
        parts.append("a perplexity under an unfamiliar separator")
    return "; ".join(parts).capitalize()


def _foreign_separators(analysis: Analysis) -> Iterator[str]:
    yield from fairness.foreign_separators((m.name, m.outcome) for m, _ in analysis.fits)


def _cut_decoders(analysis: Analysis) -> Iterator[str]:
    """A case for each decoder that was cut. It names the tasks only if others have another."""
    cut = (cell for cell in analysis.probes if cell.outcome.decoder_layers)
    decoders = grouped(cut, lambda cell: (cell.at.model, cell.outcome.decoder_layers or 0))
    for (model, layers), cells in decoders.items():
        methods = dict.fromkeys(cell.at.method for cell in cells)
        alike = [c for c in analysis.probes if c.at.model == model and c.at.method in methods]
        is_mixed = len(alike) > len(cells)
        tasks = f" ({wording.listed(cell.at.task for cell in cells)})" if is_mixed else ""
        yield f"{model} keeps {wording.counted(layers, 'block')} for {', '.join(methods)}{tasks}"
