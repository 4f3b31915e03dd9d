"""Writes report.html, and beside it the tables and figures that a paper can include."""

from pathlib import Path

from sweeper.report.analysis import Analysis
from sweeper.report.ownership import replace_files
from sweeper.report.page import page
from sweeper.report.plots import figures
from sweeper.report.tables import frames, sheets, transfer, typeset
from sweeper.report.tables.csv_files import as_csv
from sweeper.report.tables.sheets import Sheet
from sweeper.report.text.caveats import caveats
from sweeper.stats.correlation import distinct
from sweeper.writing import write_whole


def write_report(analysis: Analysis, folder: Path, *, text: bool = True) -> Path:
    """Writes `report.html`, `tables/` and `figures/` in the folder, and returns the page's path.

    Without `text`, the page quotes no example. Labels are kept.
    """
    tables, pictures = _sheets(analysis), figures.pictures(analysis)
    notes = [str(caveat) for caveat in caveats(analysis)]

    files: dict[str, str | bytes] = {"tables/confusion.csv": as_csv(frames.confusions(analysis))}
    for name, sheet in tables.items():
        if sheet:
            label = typeset.label(analysis.title, name)
            files[f"tables/{name}.md"] = typeset.markdown(sheet, notes)
            files[f"tables/{name}.tex"] = typeset.latex(sheet, notes, label)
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
        "transfer": transfer.matrix(analysis),
        "significance": sheets.significance(analysis),
        "published": sheets.against_papers(analysis),
        "perplexity": sheets.fits(analysis),
        "correlations": sheets.correlations(leading, analysis),
        "differences": sheets.differences(analysis),
        "controls": sheets.controls(analysis),
        "classes": sheets.classes(analysis),
    }
