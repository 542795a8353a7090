"""A batch: some records, seen as a table or as Python objects, and where they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import pyarrow as pa

from raymr.records.columns import split_text, to_column, to_python
from raymr.records.tables import from_rows, table_of, to_rows


class Shape(StrEnum):
    """What one record is."""

    LINE = "line"
    ITEM = "item"
    PAIR = "pair"
    ROW = "row"


COLUMNS = {Shape.LINE: ["text"], Shape.ITEM: ["item"], Shape.PAIR: ["key", "value"], Shape.ROW: []}


@dataclass(frozen=True)
class Origin:
    """Where a batch was read."""

    locate: Callable[[int], str]
    """Names the place of the record at an index, such as "a.txt, line 7"."""
    records: int
    weight: int
    """The bytes of input that the batch stands for."""
    paths: Sequence[str] = ()
    """The one file of the batch, or the file of each record."""


@dataclass(frozen=True)
class Batch:
    """Records in the form that was at hand, so that none is converted unless it must be."""

    shape: Shape
    data: pa.RecordBatch | list[Any] | str
    """A table, a list of records, or lines joined by newlines."""
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(self.data) if self.origin is None else self.origin.records

    def records(self) -> list[Any]:
        """The records as Python objects."""
        if isinstance(self.data, str):
            return self.data.split("\n")
        if isinstance(self.data, list):
            return self.data
        if self.shape is Shape.ROW:
            return to_rows(self.data)
        columns = [to_python(self.data.column(name)) for name in COLUMNS[self.shape]]
        return list(zip(*columns)) if self.shape is Shape.PAIR else columns[0]

    def table(self) -> pa.RecordBatch:
        """The records as columns."""
        if isinstance(self.data, pa.RecordBatch):
            return self.data
        if isinstance(self.data, str):
            try:
                return table_of({"text": split_text(self.data, "\n")}, 0)
            except UnicodeEncodeError:  # errors="surrogateescape" makes text that is not UTF-8.
                pass
        records = self.records()
        if self.shape is Shape.ROW:
            return from_rows(records)
        columns = (
            [[r[i] for r in records] for i in (0, 1)] if self.shape is Shape.PAIR else [records]
        )
        return table_of(dict(zip(COLUMNS[self.shape], map(to_column, columns))), 0)


def pairs(keys: pa.Array, values: pa.Array) -> Batch:
    """The batch of these keys and values."""
    return Batch(Shape.PAIR, table_of({"key": keys, "value": values}, 0))
