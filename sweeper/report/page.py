"""Fills the template of report.html: one file, with no script and nothing to fetch."""

import base64
import io
import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jinja2
from markupsafe import Markup, escape
from PIL import Image

from sweeper.report import cards
from sweeper.report.analysis import Analysis
from sweeper.report.plots import charts
from sweeper.report.plots.canvas import Picture
from sweeper.report.tables import sheets, typeset
from sweeper.report.tables.csv_files import TABLES
from sweeper.report.tables.sheets import Field, Sheet
from sweeper.report.text import checks, wording
from sweeper.report.text.caveats import caveats
from sweeper.report.text.escaping import shown
from sweeper.report.text.findings import questions
from sweeper.report.text.terms import Explainer
from sweeper.space import yaml_text
from sweeper.stats.correlation import distinct, headlines, settings
from sweeper.stats.merged import caveats_of
from sweeper.version import our_version

COLOURS = 64  # of a figure in the page
WIDEST_COLUMN = 24  # characters; a longer name wraps


def page(
    analysis: Analysis,
    tables: Mapping[str, Sheet],
    pictures: Mapping[str, Picture],
    taken: Sequence[str],
    *,
    text: bool,
) -> str:
    """The page. `taken` names the files that it would link to, but that are the user's."""
    warnings, explainer = checks.warnings(analysis, "serious", "warning"), Explainer()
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
    detail = cards.FULL if len(analysis.probes) <= cards.MOST_IN_FULL else cards.BRIEF
    environment.globals |= {
        "wording": wording,
        "charts": charts,
        "sketch": partial(cards.sketch, most=detail.epochs),
        "characters": _characters,
        "caveats_of": caveats_of,
        "taken": taken,
        "numbers": {cell.at: number for number, cell in enumerate(analysis.probes, 1)},
    }
    page = environment.get_template("report.html.jinja").render(
        analysis=analysis,
        questions=questions(analysis),
        caveats=caveats(analysis),
        warnings=warnings,
        cards=cards.cards(analysis, warnings, detail, text=text),
        detail=detail,
        tables=tables,
        pictures=pictures,
        settings=settings(analysis.correlations),
        headlines=sheets.correlations(headlines(analysis.correlations), analysis),
        correlations=sheets.correlations(distinct(analysis.correlations), analysis),
        readings={
            cell.at.model: cell.model.reading.text
            for cell in analysis.probes
            if text and cell.model and cell.model.reading
        },
        csv_files=list(TABLES),
        label=partial(typeset.label, analysis.title),
        version=our_version(),
    )
    return shown(page)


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


def _yaml(space: Mapping[str, Any]) -> str:
    # Through JSON, which turns paths, tuples and other mappings into what YAML can print.
    plain = json.dumps(space, default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))
    return yaml_text.dump(json.loads(plain))
