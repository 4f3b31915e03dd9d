"""Writes report.html, and beside it the tables and figures that a paper can include."""

from pathlib import Path

import pandas as pd

from sweeper.config.coordinates import Coordinates
from sweeper.config.writing import write_whole
from sweeper.summary.analysis import Analysis
from sweeper.summary.ownership import replace_files
from sweeper.summary.page import page
from sweeper.summary.plots import figures
from sweeper.summary.stats.correlation import distinct
from sweeper.summary.tables import sheets, typeset
from sweeper.summary.tables.csv_files import as_csv
from sweeper.summary.tables.sheets import Sheet
from sweeper.summary.text import wording


def write_report(analysis: Analysis, folder: Path, *, text: bool = True) -> Path:
    """Writes `report.html`, `tables/` and `figures/` in the folder, and returns the page's path.

    Without `text`, the page quotes no example. Labels are kept.
    """
    tables, pictures = _sheets(analysis), figures.pictures(analysis)
    caveats = wording.caveats(analysis.study)

    files: dict[str, str | bytes] = {"tables/confusion.csv": _confusions(analysis)}
    for name, sheet in tables.items():
        if sheet:
            label = typeset.label(analysis.study.title, name)
            files[f"tables/{name}.md"] = typeset.markdown(sheet, caveats)
            files[f"tables/{name}.tex"] = typeset.latex(sheet, caveats, label)
    for name, picture in pictures.items():
        files[f"figures/{name}.png"] = picture.png
        files[f"figures/{name}.pdf"] = picture.pdf
    taken = replace_files(folder, files)
    write_whole(folder / "report.html", page(analysis, tables, pictures, taken, text=text))
    return folder / "report.html"


def _sheets(analysis: Analysis) -> dict[str, Sheet]:
    leading = [row for row in distinct(analysis.correlations) if row.leading]
    return {
        "accuracy": sheets.accuracy(analysis),
        "significance": sheets.significance(analysis),
        "published": sheets.against_papers(analysis),
        "perplexity": sheets.fits(analysis),
        "correlations": sheets.correlations(leading, analysis.study),
        "differences": sheets.differences(analysis),
        "controls": sheets.controls(analysis.study),
        "classes": sheets.classes(analysis),
    }


def _confusions(analysis: Analysis) -> str:
    rows = [
        (*analysis.best[task].at, label, prediction, count)
        for task, counts in analysis.confusions.items()
        for (label, prediction), count in sorted(counts.items())
    ]
    return as_csv(
        pd.DataFrame(rows, columns=[*Coordinates._fields, "label", "prediction", "count"])
    )
