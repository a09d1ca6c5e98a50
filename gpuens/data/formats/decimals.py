"""Decimal commas and thousands separators. What is ambiguous is refused, unless the user names the decimal mark."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuens.errors import InputError
from gpuens.notices import option

_DECIMAL_COMMA = r"^\s*([+-]?\d*),(\d+(?:[eE][+-]?\d+)?)\s*$"
_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}[%s]\d{3}\s*$"
_HUNDREDS = r"^\s*[+-]?[1-9]\d\d\s*$"
_GROUP_MARKS = {".": r"[,'\x{2019}\pZ]", ",": r"[.'\x{2019}\pZ]"}  # by the decimal mark
_GROUPED = r"^\s*[+-]?[1-9]\d{0,2}(%s\d{3})+([%s]\d*)?\s*$"


class Decimals:
    """Rewrites the numbers of one file with decimal points. `sample` is its first cells, which show how they look."""

    def __init__(self, source: object, decimal: str | None, separator: str, sample: Sequence[str]) -> None:
        self.source, self.decimal = source, decimal
        commas = [cell for cell in sample if "," in cell and re.match(_DECIMAL_COMMA, cell)]
        points = any(re.fullmatch(r"[+-]?\d*\.(\d\d?|\d{4,})", cell) for cell in sample)
        self.european = separator == ";" and not points
        self.commas_seen = any(self.european or not re.match(_THOUSANDS % ",", cell) for cell in commas)
        self.with_decimal_points: set[str] = set()
        self.with_hundreds: set[str] = set()
        self.first_point: dict[str, tuple[int, str]] = {}

    def with_points(self, name: str, column: pa.Array, rows: np.ndarray) -> pa.Array:
        """Return the next cells of a column, with decimal points and without thousands separators."""
        if self.decimal:
            marks = _GROUP_MARKS[self.decimal]
            grouped = pc.match_substring_regex(column, _GROUPED % (marks, self.decimal))
            column = pc.if_else(grouped, pc.replace_substring_regex(column, marks, ""), column)
            has_commas = self.decimal == ","
        else:
            if self.commas_seen:
                self._refuse_points_among_commas(name, column, rows)
            elif self.european:
                self._refuse_points_among_hundreds(name, column, rows)
            has_commas = self.commas_seen or self.european
        return pc.replace_substring_regex(column, _DECIMAL_COMMA, r"\1.\2") if has_commas else column

    def _refuse_points_among_commas(self, name: str, column: pa.Array, rows: np.ndarray) -> None:
        if (at := pc.index(pc.match_substring_regex(column, _THOUSANDS % "."), True).as_py()) >= 0:
            raise InputError(
                f"{self.source}, row {rows[at]}, column {name!r}: {column[at].as_py()!r} is ambiguous in a file with "
                f"decimal commas. If the point separates thousands, say {option('decimal', ',')}."
            )

    def _refuse_points_among_hundreds(self, name: str, column: pa.Array, rows: np.ndarray) -> None:
        """Refuse 1.012 beside 986 in a semicolon file, unless another value shows that the point is decimal."""
        if name in self.with_decimal_points:
            return
        if len(pointed := pc.indices_nonzero(pc.match_substring(column, ".")).to_numpy()):
            if not pc.all(pc.match_substring_regex(column.take(pointed), _THOUSANDS % ".")).as_py():
                self.with_decimal_points.add(name)
                return
            self.first_point.setdefault(name, (rows[pointed[0]], column[pointed[0]].as_py()))
        if pc.any(pc.match_substring_regex(column, _HUNDREDS)).as_py():
            self.with_hundreds.add(name)
        if name in self.first_point and name in self.with_hundreds:
            row, cell = self.first_point[name]
            raise InputError(
                f"{self.source}, row {row}, column {name!r}: {cell!r} seems to have a thousands separator, as the "
                f"column also has three-digit numbers. If so, say {option('decimal', ',')}, "
                f"and otherwise {option('decimal', '.')}."
            )
