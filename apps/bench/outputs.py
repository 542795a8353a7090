"""The kinds of output that a workload may have, and how a part of each is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv, json

_BLOCK = 4 << 20


class WrongOutput(Exception):
    """An output that is wrong whatever the other engines say."""


class Output(Protocol):
    """What every engine's parts hold."""

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        """The rows of one part, with the same columns in the same order from any engine."""


@dataclass(frozen=True)
class Parquet:
    """Parquet files with just these columns, in any order."""

    columns: tuple[str, ...] | None = None
    """None takes whichever there are."""

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        try:
            with pq.ParquetFile(file) as part:
                if not part.metadata.num_rows:
                    return
                found = part.schema_arrow.names
                if sorted(found) != sorted(wanted := list(self.columns or found)):
                    raise WrongOutput(f"{file.name} has the columns {found}, not {wanted}")
                for batch in part.iter_batches():
                    yield batch.select(wanted)
        except (OSError, pa.ArrowException) as error:
            raise WrongOutput(f"{file.name} cannot be read as Parquet: {error}") from error


@dataclass(frozen=True)
class Cells:
    """Parquet whose columns count by place, as "0", "1", ..., with each struct's fields in line."""

    rounded: bool = False
    """Whether floats count to 7 digits, as the order of a sum changes the last ones."""
    paths: bool = False
    """Whether a path counts by its last name, so that an answer holds wherever the data lies."""

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        for batch in Parquet().read(file):
            flat = pa.table(batch).flatten()
            columns = [self._alike(column.combine_chunks()) for column in flat.columns]
            yield pa.record_batch({str(place): each for place, each in enumerate(columns)})

    def _alike(self, column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_timestamp(kind):
            return column.cast(pa.timestamp("us")).cast(pa.int64())
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return type(column).from_arrays(column.offsets, self._alike(column.values))
        if self.rounded and pa.types.is_floating(kind):
            return column.cast(pa.float32())
        if self.paths and kind in (pa.string(), pa.large_string()):
            names = column.dictionary_encode()
            return pc.replace_substring_regex(names.dictionary, "^.*/", "").take(names.indices)
        return column


@dataclass(frozen=True)
class Records:
    """Rows as "csv", "jsonl" or tab-separated "text". They count by value, however it is spelt."""

    format: str
    schema: pa.Schema

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        if not file.stat().st_size:
            return
        try:
            if self.format == "jsonl":
                parsing = json.ParseOptions(explicit_schema=self.schema)
                yield from json.open_json(file, parse_options=parsing)
            else:
                parsing = csv.ParseOptions(delimiter="," if self.format == "csv" else "\t")
                types = csv.ConvertOptions(column_types=self.schema)
                yield from csv.open_csv(file, parse_options=parsing, convert_options=types)
        except pa.ArrowException as error:
            raise WrongOutput(f"{file.name} cannot be read as {self.format}: {error}") from error


@dataclass(frozen=True)
class Lines:
    """Text files. A row is the bytes of a line with its ending, in the column `line`."""

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        with open(file, "rb") as part:
            while lines := part.readlines(_BLOCK):
                yield pa.record_batch({"line": pa.array(lines, pa.binary())})
