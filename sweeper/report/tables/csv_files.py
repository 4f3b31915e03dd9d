"""Writes the CSV files of a sweep, each whole or not at all."""

from pathlib import Path

import pandas as pd

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.report.text.escaping import for_csv
from sweeper.writing import write_whole

TABLES = {
    "best.csv": frames.best,
    "results.csv": frames.results,
    "summary.csv": frames.summary,
    "correlations.csv": frames.correlations,
    "comparisons.csv": frames.comparisons,
    "classes.csv": frames.classes,
    "use.csv": frames.use,
}


def write_tables(analysis: Analysis, folder: Path) -> None:
    for name, frame_of in TABLES.items():
        write_whole(folder / name, as_csv(frame_of(analysis)))


def as_csv(frame: pd.DataFrame) -> str:
    guarded = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        guarded[column] = frame[column].map(for_csv, na_action="ignore")
    return guarded.to_csv(index=False, lineterminator="\n")
