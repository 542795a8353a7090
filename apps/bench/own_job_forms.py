"""How lines, pairs and rows lie in Ray Data's columns, which it must know before a job starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

Row = dict[str, Any]
FORM_FILE = "_form.json"


@dataclass(frozen=True)
class Form:
    """A pair's key or value that is a tuple takes a column for each of its items."""

    shape: str
    key_width: int = 0
    value_width: int = 0

    @classmethod
    def of(cls, records: Sequence[Any]) -> "Form":
        if not records or isinstance(records[0], dict):
            return cls("row")
        if isinstance(records[0], tuple):
            return cls("pair", *map(_width, zip(*records)))
        return cls("line")

    @property
    def keys(self) -> list[str]:
        return _columns("key", self.key_width)

    @property
    def values(self) -> list[str]:
        return _columns("value", self.value_width)

    def row(self, record: Any) -> Row:
        if self.shape != "pair":
            return {"text": record} if self.shape == "line" else record
        key, value = record
        if not (self.key_width or self.value_width):
            return {"key": key, "value": value}
        return _spread("key", self.key_width, key) | _spread("value", self.value_width, value)

    def record(self, row: Row) -> Any:
        if self.shape != "pair":
            return row["text"] if self.shape == "line" else row
        return (
            tuple(row[name] for name in self.keys) if self.key_width else row["key"],
            tuple(row[name] for name in self.values) if self.value_width else row["value"],
        )

    def table(self, records: Sequence[Any]) -> pa.Table:
        rows = list(map(self.row, records))
        names = dict.fromkeys(name for row in rows for name in row)
        return pa.table({name: [row.get(name) for row in rows] for name in names})


def _width(items: Sequence[Any]) -> int:
    widths = {len(item) if isinstance(item, tuple) else 0 for item in items}
    return widths.pop() if len(widths) == 1 else 0


def _columns(name: str, width: int) -> list[str]:
    return [f"{name}_{index}" for index in range(width)] or [name]


def _spread(name: str, width: int, item: Any) -> Row:
    return dict(zip(_columns(name, width), item, strict=True)) if width else {name: item}
