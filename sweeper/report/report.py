"""Writes report.html, and beside it the tables and figures that a paper can include."""

from pathlib import Path

import pandas as pd

from sweeper.report.analysis import Analysis
from sweeper.report.ownership import replace_files
from sweeper.report.page import page
from sweeper.report.plots import figures
from sweeper.report.tables import sheets, typeset
from sweeper.report.tables.csv_files import as_csv
from sweeper.report.tables.sheets import Sheet
from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates
from sweeper.stats.correlation import distinct
from sweeper.writing import write_whole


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
