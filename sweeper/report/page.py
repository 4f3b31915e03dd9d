"""Fills the template of report.html: one file, with no script and nothing to fetch."""

import base64
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2
from markupsafe import Markup, escape
from PIL import Image

from sweeper.report import cards
from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import Picture
from sweeper.report.tables import sheets, typeset
from sweeper.report.tables.csv_files import TABLES
from sweeper.report.tables.sheets import Field, Sheet
from sweeper.report.text import wording
from sweeper.report.text.cautions import cautions
from sweeper.report.text.findings import questions
from sweeper.report.text.terms import Explainer
from sweeper.space import yaml_text
from sweeper.stats import diagnostics, published
from sweeper.stats.correlation import distinct, headlines
from sweeper.stats.diagnostics import Chart
from sweeper.stats.study import caveats_of
from sweeper.version import our_version

PLOT_WIDTH, PLOT_HEIGHT = 150, 80  # of a curve's plotting area, in pixels
MOST_POINTS = cards.FULL.epochs
COLOURS = 64  # of a figure in the page
WIDEST_COLUMN = 24  # characters; a longer name wraps


@dataclass(frozen=True)
class Sketch:
    """A chart in the coordinates of its SVG."""

    low: float
    high: float
    epochs: int
    lines: list[tuple[str, bool]]  # points, and whether it is dashed
    dots: list[tuple[int, int]]


def page(
    analysis: Analysis,
    tables: Mapping[str, Sheet],
    pictures: Mapping[str, Picture],
    taken: Sequence[str],
    *,
    text: bool,
) -> str:
    """The page. `taken` names the files that it would link to, but that are the user's."""
    study, warnings, explainer = analysis.study, cautions(analysis), Explainer()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sweeper.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "embedded": _embedded,
        "yaml": _yaml,
        "keys": _with_keys,
        "new_terms": lambda html: explainer.new_in(re.sub("<[^>]*>", " ", html)),
    }
    environment.tests["starting"] = str.startswith
    detail = cards.detail_of(study)
    environment.globals |= {
        "wording": wording,
        "diagnostics": diagnostics,
        "sketch": partial(_sketch, most=detail.epochs),
        "characters": _characters,
        "caveats_of": caveats_of,
        "taken": taken,
        "numbers": cards.numbers_of(study),
    }
    return environment.get_template("report.html.jinja").render(
        analysis=analysis,
        study=study,
        questions=questions(analysis),
        cautions=warnings,
        cards=cards.cards(study, warnings, text=text),
        detail=detail,
        tables=tables,
        pictures=pictures,
        headlines=sheets.correlations(headlines(analysis.correlations), study),
        correlations=sheets.correlations(distinct(analysis.correlations), study),
        unfinished=[cell for cell in study.cells.values() if cell.outcome.state != "complete"],
        readings={c.at.model: c.reading.text for c in study.probes if text and c.reading},
        citations=published.CITATIONS,
        csv_files=list(TABLES),
        label=partial(typeset.label, study.title),
        version=our_version(),
    )


def _embedded(png: bytes) -> str:
    """A PNG as a data URI. It is reduced to a palette, which takes a third of the bytes."""
    smaller = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").quantize(COLOURS).save(smaller, format="png")
    return f"data:image/png;base64,{base64.b64encode(smaller.getvalue()).decode()}"


def _with_keys(text: str) -> Markup:
    """HTML in which text in backticks, a key of the space, is set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _characters(sheet: Sheet) -> int:
    """The approximate width of a row in characters, by which a wide table is scaled for print."""

    def width(field: Field) -> int:
        parts = len(field.text), len(field.small)
        return min(max(parts) if sheet.stacked else sum(parts), WIDEST_COLUMN)

    return sum(2 + max(map(width, column)) for column in sheet.columns)


def _sketch(chart: Chart, most: int) -> Sketch:
    epochs, values = zip(*(point for line in chart.lines for point in line.points), strict=True)
    low, high, last = min(values), max(values), max(epochs)

    def spot(epoch: int, value: float) -> tuple[int, int]:
        rise = (value - low) / (high - low) if high > low else 0.5
        return round(PLOT_WIDTH * (epoch - 1) / max(last - 1, 1)), round(PLOT_HEIGHT * (1 - rise))

    lines, dots = [], []
    for line in chart.lines:
        best = [point for point in line.points if point[0] == line.best_epoch]
        step = math.ceil(len(line.points) / most)
        kept = sorted({*line.points[::step], line.points[-1], *best})
        lines.append((" ".join("{},{}".format(*spot(*point)) for point in kept), line.dashed))
        dots += [spot(*point) for point in best]
    return Sketch(low, high, last, lines, dots)


def _yaml(space: Mapping[str, Any]) -> str:
    # Through JSON, which turns paths, tuples and other mappings into what YAML can print.
    plain = json.dumps(space, default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))
    return yaml_text.dump(json.loads(plain))
