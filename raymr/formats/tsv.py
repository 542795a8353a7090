"""The text format: one record a line, its cells between tabs, escaped so that none can forge one.

The manifest has the columns' types, so a cell needs no quotes to say that it is text.
"""

import datetime
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import JobError, describe
from raymr.records.batch import Shape
from raymr.records.columns import EMPTY_TUPLE, builtin, is_tuple, string_parts, to_python
from raymr.records.tables import visible
from raymr.shuffle.budget import Budget

NULL = "\\N"
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escape.encode(): text.encode() for text, escape in _ESCAPES.items()}
_ESCAPE_TABLE = str.maketrans(_ESCAPES)
_ESCAPED = re.compile(rb"\\(?:x[0-9a-f]{2}|[\\tnr])")


def header(names: list[str]) -> bytes:
    """The line that names the columns of rows."""
    return ("\t".join(name.translate(_ESCAPE_TABLE) for name in names) + "\n").encode()


def render(table: pa.RecordBatch, shape: Shape) -> pa.Buffer | bytes:
    """The lines for a table. Lines of text that are records themselves stay as they are."""
    columns = list(visible(table).values())
    if not table.num_rows or not columns:
        return b"\n" * table.num_rows
    verbatim = shape is Shape.LINE and columns[0].type == pa.string()
    cells = [column.fill_null("") if verbatim else _cells(column) for column in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], "", "\n")
    lines = pc.binary_join_element_wise(*cells, "\t") if len(cells) > 1 else cells[0]
    return string_parts(lines)[1]


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null(NULL)
    if column.type != pa.string():
        return pa.array([_cell(value) for value in to_python(column)], pa.string())
    # Arrow's search is slow, and nearly all text has nothing to escape.
    data = string_parts(column)[1].to_pybytes()
    for text, escape in _ESCAPES.items():
        if text.encode() in data:
            column = pc.replace_substring(column, text, escape)
    return column.fill_null(NULL)


def _cell(value: Any) -> str:
    value = builtin(value)
    if value is None:
        return NULL
    if isinstance(value, tuple | list | Mapping | np.ndarray):
        return json.dumps(_to_json(value), ensure_ascii=False)
    if isinstance(value, bytes):
        for text, escape in _ESCAPES.items():
            value = value.replace(text.encode(), escape.encode())
        return str(value.decode("utf-8", "backslashreplace"))
    if isinstance(value, datetime.timedelta):
        micros = value // datetime.timedelta(microseconds=1)
        value = Decimal(micros * 1000 + getattr(value, "nanoseconds", 0)).scaleb(-9).normalize()
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    return text.translate(_ESCAPE_TABLE).encode("utf-8", "backslashreplace").decode()


def _to_json(value: Any) -> Any:
    value = builtin(value)
    if isinstance(value, Mapping):
        return {k if isinstance(k, str) else _cell(k): _to_json(v) for k, v in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        return [_to_json(item) for item in value]
    return value if isinstance(value, str | int | float | None) else _cell(value)


def parse(lines: list[bytes], shape: Shape, schema: pa.Schema) -> pa.RecordBatch:
    """The table that `render` made these lines from."""
    if shape is Shape.LINE:
        return pa.record_batch([pa.array(lines, pa.binary()).cast(pa.string())], schema=schema)
    rows = [line.split(b"\t") for line in lines]
    columns = [
        pa.array([_value(row[index], kind) for row in rows], kind)
        for index, kind in enumerate(schema.types)
    ]
    return pa.record_batch(columns, schema=schema)


def _value(cell: bytes, kind: pa.DataType) -> Any:
    types = pa.types
    if cell == NULL.encode():
        return None
    if types.is_nested(kind):
        return _from_json(json.loads(cell), kind)
    cell = _ESCAPED.sub(lambda m: _UNESCAPES.get(m[0]) or bytes.fromhex(m[0][2:].decode()), cell)
    if types.is_binary(kind) or types.is_fixed_size_binary(kind):
        return cell
    text = cell.decode()
    if types.is_string(kind):
        return text
    if types.is_integer(kind) or types.is_floating(kind):
        return int(text) if types.is_integer(kind) else float(text)
    if types.is_duration(kind):
        return int(Decimal(text).scaleb(3 * ("s", "ms", "us", "ns").index(kind.unit)))
    if types.is_time(kind):
        return datetime.time.fromisoformat(text)
    if types.is_timestamp(kind) and kind.unit != "ns":  # Arrow reads no seconds in an offset.
        return datetime.datetime.fromisoformat(text)
    if types.is_decimal(kind):
        return Decimal(text)
    return pa.scalar(text).cast(kind).as_py()


def _from_json(value: Any, kind: pa.DataType) -> Any:
    if value is None or kind == EMPTY_TUPLE:
        return value if value is None else {}
    if isinstance(value, str):  # What JSON has no form for, such as a date or a tuple as a key.
        return value if kind == pa.string() else _value(value.encode(), kind)
    if pa.types.is_map(kind):
        return [
            (_from_json(k, kind.key_type), _from_json(v, kind.item_type)) for k, v in value.items()
        ]
    if pa.types.is_struct(kind):
        items = value if is_tuple(kind) else [value[name] for name in kind.names]
        return tuple(_from_json(item, field.type) for item, field in zip(items, kind))
    if isinstance(value, list):
        return [_from_json(item, kind.value_type) for item in value]
    return value


def _reads_back(kind: pa.DataType) -> bool:
    odd = isinstance(kind, pa.BaseExtensionType | pa.UnionType) or pa.types.is_interval(kind)
    if odd or kind == pa.time64("ns"):
        return False
    return all(_reads_back(kind.field(i).type) for i in range(kind.num_fields))


def _check_lines(column: pa.Array) -> None:
    """Lines are written with no escapes, and a batched mapper may have put anything in them."""
    all_text = column.type == pa.string() and not column.null_count
    if all_text and b"\n" not in string_parts(column)[1].to_pybytes():
        return
    for value in to_python(column):
        if type(value) is not str or "\n" in value:
            raise JobError(
                f"In the column 'text', {describe(value)} cannot be a line of a text output. "
                "Give the column another name, or use Parquet."
            )


class TextFormat:
    """Text as an output."""

    suffix = ".txt"

    def write(
        self, file: BinaryIO, shape: Shape, schema: pa.Schema, tables: Iterator[Any], budget: Budget
    ) -> None:
        """Writes tables of one schema as one file."""
        for name, kind in zip(schema.names, schema.types):
            if not _reads_back(kind):
                raise JobError(f"Text cannot hold the column {name!r}, of {kind}. Convert it.")
        if shape is Shape.ROW and schema.names:
            file.write(header(schema.names))
        for table in tables:
            if shape is Shape.LINE:
                _check_lines(table.column(0))
            file.write(render(table, shape))

    def read(
        self, path: str, shape: Shape, schema: pa.Schema, budget: Budget, start: int, stop: int
    ) -> Iterator[Any]:
        """A range of the rows of a file that `write` made."""
        with open(path, "rb") as file:
            next(islice(file, skipped := start + (shape is Shape.ROW), skipped), None)
            while start < stop and (lines := file.readlines(budget.batch)[: stop - start]):
                start += len(lines)
                yield parse([line.removesuffix(b"\n") for line in lines], shape, schema)
