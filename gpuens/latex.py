"""Tables in LaTeX that can go into a paper as they are: booktabs, the best in bold, intervals in their value's cell.

A table that may be wider than a column of a paper is set in a smaller font, and shrunk if it is still wider than the
line. One that is longer than a page is cut into parts, each under its own headings.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's closing \\, LaTeX reads [ and * as its arguments
    "*": "{*}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "−": "$-$",
}
PACKAGES = r"% Needs \usepackage{booktabs,graphicx}"
FIT_START = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\footnotesize\tabcolsep=4pt"
FIT_END = r"}\par"
ROWS_PER_PAGE = 50

_TRANSLATION = str.maketrans(ESCAPES)
_COLUMN_CHARACTERS = 40  # what fits one column of a two-column page
_COLUMN_ROWS = 40  # what fits a page in the document's own font
_PAGE_CHARACTERS = 90
_PROSE_CHARACTERS = 60
_PADDING_CHARACTERS = 3


@dataclass(frozen=True)
class Entry:
    """One cell, as plain text. `margin` is the value's interval or spread."""

    text: str
    margin: str = ""
    is_best: bool = False


def table(headings: Sequence[str], rows: Sequence[Sequence[Entry]], numeric: Sequence[bool]) -> str:
    """Return a ``tabular``, or several. `numeric` says which columns hold numbers."""
    columns = list(zip(map(Entry, headings), *rows, strict=True))
    widths = [max(len(entry.text) + len(entry.margin) for entry in column) for column in columns]
    width = sum(widths) + _PADDING_CHARACTERS * len(widths)
    stacked = width > _PAGE_CHARACTERS and 2 * len(rows) < ROWS_PER_PAGE
    sides = "".join(_side(column, is_numeric) for column, is_numeric in zip(columns, numeric, strict=True))
    head = _line([escape(heading) for heading in headings])
    body = [_line([_cell(*cell, stacked) for cell in zip(row, numeric, strict=True)]) for row in rows]

    def tabular(lines: list[str]) -> list[str]:
        return [
            rf"\begin{{tabular}}{{{sides}}}",
            r"\toprule",
            head,
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
        ]

    if width <= _COLUMN_CHARACTERS and len(rows) <= _COLUMN_ROWS:
        return "\n".join(tabular(body))
    lines = [PACKAGES]
    for start in range(0, max(len(body), 1), ROWS_PER_PAGE):
        lines += [FIT_START, *tabular(body[start : start + ROWS_PER_PAGE]), FIT_END]
    return "\n".join(lines)


def escape(text: str) -> str:
    """Make text print as it is written. Two hyphens would otherwise become a dash."""
    return re.sub("-(?=-)", "-{}", text.translate(_TRANSLATION))


def _side(column: Sequence[Entry], numeric: bool) -> str:
    if numeric:
        return "r"
    is_prose = any(len(entry.text) > _PROSE_CHARACTERS and " " in entry.text for entry in column)
    return r"p{0.7\linewidth}" if is_prose else "l"


def _cell(entry: Entry, numeric: bool, stacked: bool) -> str:
    text = entry.text.replace("-", "$-$") if numeric else escape(entry.text)
    if entry.is_best:
        text = rf"\textbf{{{text}}}"
    if not entry.margin:
        return text
    margin = r"{\scriptsize " + entry.margin.replace("-", "$-$").replace("±", r"$\pm$") + "}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\{margin}\end{{tabular}}" if stacked else f"{text} {margin}"


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
