"""Fills the template of report.html: one file, with no script and nothing to fetch."""

import base64
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jinja2
from markupsafe import Markup, escape
from PIL import Image

from sweeper.report import cards
from sweeper.report.analysis import Analysis
from sweeper.report.plots import charts, figures
from sweeper.report.plots.canvas import Picture
from sweeper.report.tables import typeset
from sweeper.report.tables.csv_files import TABLES
from sweeper.report.tables.sheets import Field, Sheet
from sweeper.report.text import checks, wording
from sweeper.report.text.answer import CAPTIONS, answer
from sweeper.report.text.caveats import caveats, stamp
from sweeper.report.text.escaping import shown
from sweeper.report.text.findings import questions
from sweeper.report.text.notices import Notice
from sweeper.space import yaml_text
from sweeper.version import our_version

COLOURS = 64  # of a figure in the page
NAME_ROOM, HEAD_ROOM = 14, 10  # characters; longer names and heads wrap


def page(
    analysis: Analysis,
    tables: Mapping[str, Sheet],
    pictures: Mapping[str, Picture],
    taken: Sequence[str],
    *,
    text: bool,
) -> str:
    """The page. `taken` names the files that it would link to, but that are the user's."""
    warnings, environment = checks.warnings(analysis, "serious", "warning"), _environment()
    detail = cards.FULL if len(analysis.probes) <= cards.MOST_IN_FULL else cards.BRIEF
    environment.globals |= {
        "wording": wording,
        "charts": charts,
        "sketch": partial(cards.sketch, most=detail.epochs),
        "characters": _characters,
        "taken": taken,
        "numbers": {cell.at: number for number, cell in enumerate(analysis.probes, 1)},
    }
    page = environment.get_template("report.html.jinja").render(
        _opening(analysis, pictures.get("answer"), warnings),
        analysis=analysis,
        questions=questions(analysis),
        caveats=caveats(analysis),
        warnings=warnings,
        cards=cards.cards(analysis, warnings, detail, text=text),
        detail=detail,
        tables=tables,
        pictures=pictures,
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


def opening(analysis: Analysis) -> str:
    """The answer and its picture alone, for a notebook."""
    parts = _opening(
        analysis, figures.answer_picture(analysis), checks.warnings(analysis, "serious")
    )
    return shown(_environment().get_template("opening.html.jinja").render(parts))


def _opening(
    analysis: Analysis, picture: Picture | None, warnings: Sequence[Notice]
) -> dict[str, Any]:
    own, reservations = answer(analysis), []
    if not all(sweep.complete for sweep in analysis.outcomes):
        reservations.append("Some results are still missing.")
    if caveat := stamp(analysis, of_fit=own.kind == "correlation"):
        reservations.append(f"This is not a full run: {caveat.lower()}.")
    reservations += [f"{notice.title}." for notice in warnings if notice.level == "serious"][:1]
    caption = CAPTIONS.get(own.kind)
    return {"answer": own, "picture": picture, "caption": caption, "reservations": reservations}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sweeper.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"tiles": _tiles, "yaml": _yaml, "keys": _with_keys}
    environment.tests["starting"] = str.startswith
    return environment


def _tiles(picture: Picture) -> Iterator[str]:
    """Each panel as a data URI. It is reduced to a palette, which takes a third of the bytes."""
    whole = Image.open(io.BytesIO(picture.png)).convert("RGB")
    for box in picture.boxes:
        whole.crop(box).quantize(COLOURS).save(tile := io.BytesIO(), format="png")
        yield f"data:image/png;base64,{base64.b64encode(tile.getvalue()).decode()}"


def _with_keys(text: str) -> Markup:
    """HTML in which text in backticks, a key of the space, is set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _characters(sheet: Sheet) -> int:
    """The approximate width that a row needs, in characters."""

    def width(field: Field) -> int:
        parts = len(field.text), len(field.small)
        return max(parts) if sheet.stacked else sum(parts)

    columns = zip(sheet.heads[sheet.names :], sheet.columns[sheet.names :], strict=False)
    return NAME_ROOM + sum(
        3 + max(min(len(head), HEAD_ROOM), *map(width, fields)) for head, fields in columns
    )


def _yaml(space: Mapping[str, Any]) -> str:
    # Through JSON, which turns paths, tuples and other mappings into what YAML can print.
    plain = json.dumps(space, default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))
    return yaml_text.dump(json.loads(plain))
