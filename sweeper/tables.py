"""A sweep's tables as pandas DataFrames, for a notebook or a script.

>>> from sweeper import tables
>>> tables.results("laptop").groupby("model").test_accuracy.mean()

Each takes the names of one or more sweeps under `out`, or none for all of them. They read the
store, so they also serve a sweep that is still running. docs/report.md lists the columns.
"""

from pathlib import Path

import pandas as pd

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.results.folder import opened


def results(*spaces: str, out: Path | str = "runs") -> pd.DataFrame:
    """A row per replicate."""
    return frames.results(_analysis(spaces, out))


def summary(*spaces: str, out: Path | str = "runs") -> pd.DataFrame:
    """A row per cell."""
    return frames.summary(_analysis(spaces, out))


def correlations(*spaces: str, out: Path | str = "runs") -> pd.DataFrame:
    """A row per group, task, method, representation and measure of fit."""
    return frames.correlations(_analysis(spaces, out))


def _analysis(spaces: tuple[str, ...], out: Path | str) -> Analysis:
    return Analysis(*(sweep.outcome for sweep in opened(Path(out).resolve(), spaces)))
