"""Prints a sheet as Markdown or as LaTeX."""

import re
from collections.abc import Iterable, Sequence

from sweeper.report.tables.sheets import Field, Section, Sheet
from sweeper.report.text.escaping import for_file_name, for_latex, for_markdown

LINES_PER_FLOAT = 40  # a float cannot break across pages
_MARKS = {"": "", "*": r"\rlap{$^{*}$}", "†": r"\rlap{$^{\dagger}$}"}  # they take no room


def markdown(sheet: Sheet, caveats: Sequence[str]) -> str:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(texts)} |"

    def field(own: Field) -> str:
        text = f"**{for_markdown(own.text)}**" if own.bold else for_markdown(own.text)
        return f"{text}{for_markdown(own.mark)} {for_markdown(own.small)}".strip()

    lines = [
        line(map(for_markdown, sheet.heads)),
        line({"l": ":--", "r": "--:"}[side] for side in sheet.align),
    ]
    for section in sheet.sections:
        if section.title:
            title = field(Field(section.title.strip(), bold=True, small=section.aside))
            lines.append(line([title, *[""] * (len(sheet.heads) - 1)]))
        lines += [line(map(field, row)) for row in section.rows]
    return "\n".join([*lines, "", for_markdown(" ".join([sheet.caption, *caveats])), ""])


def label(title: str, sheet: str) -> str:
    """A table's LaTeX label. It names the sweep, since a paper may include tables of several."""
    return f"tab:{for_file_name(f'{title[:50]} {sheet}')}"


def latex(sheet: Sheet, caveats: Sequence[str], label: str = "") -> str:
    """The sheet as LaTeX floats. The first has the `label`, and later ones add their number."""
    widest = [max((field.small for field in column), key=len) for column in sheet.columns]
    most = LINES_PER_FLOAT // 2 if sheet.stacked else LINES_PER_FLOAT
    floats: list[list[str]] = [[]]
    for section in sheet.sections:
        for start in range(0, len(section.rows), most):
            rows = section.rows[start : start + most]
            lines = [r"\midrule", *_title(section, sheet)]
            lines += [_row(row, sheet, widest) for row in rows]
            if floats[-1] and len(floats[-1]) + len(lines) > most:
                floats.append([])
            floats[-1] += lines
    caption = for_latex(" ".join([sheet.caption, *caveats]))
    tables = [
        _float(sheet, body, f"Continued. {caption}", label and f"{label}-{number}")
        if number > 1
        else _float(sheet, body, caption, label)
        for number, body in enumerate(floats, 1)
    ]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *tables])


def _float(sheet: Sheet, body: Sequence[str], caption: str, label: str) -> str:
    lines = [
        r"\begin{table*}[tp]",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks, never grows
        rf"\begin{{tabular}}{{{sheet.align}}}",
        r"\toprule",
        " & ".join(map(for_latex, sheet.heads)) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{caption}}}",
        *([rf"\label{{{label}}}"] if label else []),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _title(section: Section, sheet: Sheet) -> list[str]:
    title = rf"\textbf{{{for_latex(section.title)}}}\quad {for_latex(section.aside)}"
    return [rf"\multicolumn{{{len(sheet.heads)}}}{{l}}{{{title}}} \\"] if section.title else []


def _row(row: Sequence[Field], sheet: Sheet, widest: Sequence[str]) -> str:
    """One LaTeX row. Small text is padded to its column's `widest`, so that figures line up."""

    def field(own: Field, side: str, room: str) -> str:
        print_ = _figure if side == "r" else for_latex
        text = rf"\textbf{{{print_(own.text)}}}" if own.bold else print_(own.text)
        text += _MARKS[own.mark]
        small = print_(own.small)
        if sheet.stacked and small:
            lines = rf"{text}\\[-2pt]{{\scriptsize {small}}}"
            return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"
        if sheet.stacked or not room:
            return text
        if len(own.small) < len(room):
            small = rf"\rlap{{{small}}}\hphantom{{{print_(room)}}}"
        return rf"{text}\enspace{{\scriptsize {small}}}"

    return " & ".join(field(*each) for each in zip(row, sheet.align, widest, strict=True)) + r" \\"


def _figure(text: str) -> str:
    """A number for LaTeX, in which a hyphen before a digit becomes a minus sign."""
    return re.sub(r"-(?=\d)", "$-$", for_latex(text))
