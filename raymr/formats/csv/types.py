"""Converts columns of text to the types that the user names."""

import datetime
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import UsageError, describe, show
from raymr.records.columns import string_parts, to_column
from raymr.shuffle.numerals import NUMBER, without_blanks

_INTEGER = re.compile(r"([+-]?[0-9]+)(\.0{1,2})?")
"""Spreadsheets write 5.0 for 5. Three zeros may be a thousand."""
GROUPED = r"^\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"
"""A number whose point may be a decimal mark, or may separate thousands."""
_SWITCHES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _integer(text: str) -> int:
    return int(match[1] if (match := _INTEGER.fullmatch(text)) else "")


def _float(text: str) -> float:
    if (number := float(text)) != number or math.isinf(number) or NUMBER.fullmatch(text):
        return number
    raise ValueError


def _decimal(text: str) -> Decimal:
    if not NUMBER.fullmatch(text):
        raise ValueError
    return Decimal(text)


_PYTHON: dict[type, tuple[pa.DataType | None, Callable[[str], Any]]] = {
    str: (pa.string(), str),
    int: (pa.int64(), _integer),
    float: (pa.float64(), _float),
    Decimal: (None, _decimal),
    bool: (pa.bool_(), lambda text: _SWITCHES[text.lower()]),
    datetime.date: (pa.date32(), datetime.date.fromisoformat),
    datetime.datetime: (pa.timestamp("us"), datetime.datetime.fromisoformat),
    datetime.time: (None, datetime.time.fromisoformat),
}
"""For each type, what Arrow casts to, and what reads a cell where that fails."""
_BY_NAME = {kind.__name__.lower(): kind for kind in _PYTHON}


def column_type(name: str, given: Any) -> Any:
    """One of the Python types above, or an Arrow type that text can be cast to."""
    kind = _BY_NAME.get(given.lower(), given) if isinstance(given, str) else given
    if isinstance(kind, type) and kind in _PYTHON:
        return kind
    with suppress(ValueError, TypeError, pa.ArrowException):
        kind = pa.type_for_alias(kind) if isinstance(kind, str) else kind
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            return str
        if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            pa.array([None], pa.string()).cast(kind)
            return kind
    raise UsageError(
        f"The type of {name!r} must be one of {', '.join(_BY_NAME)} or an Arrow type of numbers "
        f"or times, not {describe(given)}."
    )


def is_numeric(kind: Any) -> bool:
    """Whether what `column_type` gave is a type of numbers."""
    is_arrow = isinstance(kind, pa.DataType)
    return not pa.types.is_temporal(kind) if is_arrow else kind in (int, float, Decimal)


def grouped(name: str, cells: pa.Array) -> dict[int, str]:
    """The doubt about each cell that may be a fraction or a thousand times that."""
    found = pc.indices_nonzero(pc.match_substring_regex(cells, GROUPED))
    return {
        index: f"the point in {show(cell)}, in the column {name!r}, may be a decimal mark or may "
        'separate thousands. For a decimal mark, give decimal="." (--decimal). Else take it out'
        for index, cell in zip(found.to_pylist(), cells.take(found).to_pylist())
    }


def _hint(cell: str, kind: Any, decimal: str | None) -> str:
    if kind in (datetime.date, datetime.datetime):
        return ". Dates are read as 2024-12-31. Parse any other form in a mapper"
    if decimal and "," in cell and "." in cell:
        return ". Separators of thousands are not read. Take them out, or parse it in a mapper"
    return '. If "," is its decimal mark, give decimal=","' * (decimal == "." and "," in cell)


def convert(
    name: str, cells: pa.Array, kind: Any, decimal: str | None
) -> tuple[pa.Array, dict[int, str]]:
    """The typed column, with nulls for empty cells, and what is wrong with each that is bad."""
    if kind is str:
        return cells, {}
    arrow, parse = _PYTHON.get(kind) or (kind, lambda text: pa.scalar(text).cast(kind).as_py())
    numeric, texts = is_numeric(kind), without_blanks(cells)
    if numeric and decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    # Arrow would read 0x10 as sixteen.
    if arrow is not None and b"x" not in string_parts(texts)[1].to_pybytes().lower():
        with suppress(pa.ArrowInvalid):
            return texts.cast(arrow), {}
    values, problems = [], {}
    for index, text in enumerate(texts.to_pylist()):
        try:
            values.append(
                None if text is None else parse(text.lower().replace("x", "?") if numeric else text)
            )
        except (ValueError, KeyError):
            values.append(None)
            cell, wanted = cells[index].as_py(), getattr(kind, "__name__", kind)
            hint = _hint(cell, kind, (decimal or ".") if numeric else None)
            problems[index] = f"{show(cell)} in the column {name!r} is not of type {wanted}{hint}"
    return (pa.array(values, arrow) if kind is arrow else to_column(values)), problems
