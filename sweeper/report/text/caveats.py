"""What a reader must know before taking any figure for a full-size result."""

from collections.abc import Iterator

from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness, wording
from sweeper.report.text.notices import Notice
from sweeper.stats.merged import DATA_CAVEATS, caveats_of, grouped, task_caveats

SYNTHETIC = Notice("caveat", "The data is synthetic", "Its results say nothing about real dialogs.")
PARTIAL = Notice("caveat", "The data is partial", "The files do not have the publisher's counts.")
LIMITED = Notice("caveat", "The data is limited to a sample")
SAMPLED_CORPUS = Notice("caveat", "Dialog training or scoring used a sample of the corpus")
REHEARSAL = Notice("caveat", "This is a rehearsal")
OVERRIDDEN = Notice("caveat", "Settings were overridden")
CUT_DECODER = Notice("caveat", "A decoder was cut")


def caveats(analysis: Analysis) -> list[Notice]:
    sweeps = analysis.outcomes
    found = [
        SYNTHETIC.of(data.name for data in analysis.data if data.synthetic),
        PARTIAL.of(data.name for data in analysis.data if data.partial),
        LIMITED.of(task.name for task in analysis.tasks.values() if task.limited),
        SAMPLED_CORPUS.of(corpus.name for corpus in analysis.corpora.values() if corpus.limited),
        REHEARSAL.of(f"{s.name} is limited to {s.limit:,} per split" for s in sweeps if s.limit),
        OVERRIDDEN.of(f"{' '.join(s.overrides)} in {s.name}" for s in sweeps if s.overrides),
        CUT_DECODER.of(_cut_decoders(analysis)),
        fairness.FOREIGN_SEPARATOR.of(_foreign_separators(analysis)),
    ]
    return [notice for notice in found if notice.cases]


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
    if of_fit and _foreign_separators(analysis):
        parts.append("a perplexity under an unfamiliar separator")
    return "; ".join(parts).capitalize()


def _foreign_separators(analysis: Analysis) -> list[str]:
    return fairness.foreign_separators((model.name, model.outcome) for model, _ in analysis.fits)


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
