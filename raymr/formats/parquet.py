"""Reads and writes Parquet."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raymr.errors import InputError, JobError
from raymr.formats.listing import FILE_OVERHEAD, FileSource, InputFile, Listing, opened
from raymr.formats.source import Demand, Piece, Reader, Split, cut, numbered, pack
from raymr.records.batch import Batch, Shape
from raymr.records.columns import string_parts
from raymr.records.foreign import adopt
from raymr.records.tables import slices
from raymr.shuffle.budget import Budget
from raymr.shuffle.segments import parquet_holds

_FIRST_BATCH_ROWS = 64
_LARGEST_ROW_GROUP = 8 << 20
_SAMPLE_ROWS = 4096
_SAMPLE_BYTES = 64 << 10
_PAGE_BYTES = 1 << 20
_PAYLOAD_BYTES = 64
"""Values longer than this are not what readers filter by, so they get no statistics."""


class ParquetSource(FileSource):
    """The rows of Parquet files. A piece is a range of rows."""

    def __init__(self, listing: Listing, shape: Shape = Shape.ROW) -> None:
        super().__init__(listing)
        self.shape = shape
        self._footers: dict[InputFile, Any] = {}

    def column_names(self) -> list[str] | None:
        schemas = [footer.schema.to_arrow_schema() for footer in self._read_footers().values()]
        return list(dict.fromkeys(name for schema in schemas for name in schema.names)) or None

    def splits(self, demand: Demand) -> list[Split]:
        footers = self._read_footers()
        groups = [
            g for f, footer in footers.items() for g in _row_groups(f, footer, demand.columns)
        ]
        size = demand.size_for(sum(group.weight for group in groups))
        # To start inside a row group is to decode the rows before, which only a mapper repays.
        if demand.has_mapper or demand.split_size is not None:
            groups = [p for g in groups for p in (cut(g, size) if g.weight > 2 * size else [g])]
        return pack(groups, demand)

    def reader(self, demand: Demand) -> Reader:
        return partial(_read, self._listing.stores, self.shape, demand.columns)

    def _read_footers(self) -> dict[InputFile, Any]:
        known, self._footers = self._footers, {}
        for file in self._listing.files():
            if file in known:
                self._footers[file] = known[file]
            elif file.size:
                with opened(self._listing.stores, file) as stream:
                    self._footers[file] = pq.read_metadata(stream)
        return self._footers


def _row_groups(file: InputFile, footer: Any, columns: tuple[str, ...] | None) -> Iterator[Piece]:
    paths = [footer.schema.column(i).path for i in range(footer.num_columns)]
    wanted = [
        index
        for index, path in enumerate(paths)
        if columns is None or any(path == c or path.startswith(f"{c}.") for c in columns)
    ]
    start = 0
    for group in map(footer.row_group, range(footer.num_row_groups)):
        sizes = (max(group.column(i).total_uncompressed_size, 8 * group.num_rows) for i in wanted)
        yield Piece(file, start, start + group.num_rows, max(sum(sizes), group.num_rows))
        start += group.num_rows
    if not footer.num_row_groups:
        yield Piece(file, 0, 0, FILE_OVERHEAD)


def _read(
    stores: list[Any], shape: Shape, columns: tuple[str, ...] | None, split: Split, budget: Budget
) -> Iterator[Batch]:
    for piece in split:
        name = piece.file.name
        with opened(stores, piece.file) as stream:
            try:
                tables = _read_rows(stream, budget, columns, piece.start, piece.stop)
                yield from numbered(tables, shape, name, piece)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None


def _read_rows(
    source: Any, budget: Budget, columns: tuple[str, ...] | None, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """A range of a file's rows, in tables of bounded size. No rows give one empty table."""
    file = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 16)
    schema = file.schema_arrow
    names = None if columns is None else [name for name in schema.names if name in columns]
    if start == stop:
        empty = schema.empty_table()
        yield from adopt(empty if names is None else empty.select(names))
        return
    sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
    starts = [0, *accumulate(sizes)]
    groups = [i for i in range(len(sizes)) if starts[i] < stop and starts[i + 1] > start]
    row, step = starts[groups[0]], _FIRST_BATCH_ROWS
    for table in file.iter_batches(step, groups, names, use_threads=False):
        # The footer cannot tell how large rows are once decoded, so the batches grow to fit.
        fitting = (
            budget.batch * table.num_rows // max(table.get_total_buffer_size(), table.num_rows)
        )
        step = max(1, min(fitting, 32 * step))
        file.reader.set_batch_size(step)
        first, last = max(start - row, 0), min(stop - row, table.num_rows)
        row += table.num_rows
        for adopted in adopt(table.slice(first, last - first)) if first < last else ():
            yield from slices(adopted, 2 * budget.batch)
        if row >= stop:
            return


class ParquetFormat:
    """Parquet as an output."""

    suffix = ".parquet"

    def write(
        self, file: BinaryIO, shape: Shape, schema: pa.Schema, tables: Iterator[Any], budget: Budget
    ) -> None:
        """Writes tables of one schema as one file."""
        _check_types(schema)
        writer = None
        try:
            for group in _row_group_tables(
                tables, schema, min(budget.buffer // 4, _LARGEST_ROW_GROUP)
            ):
                if writer is None:
                    writer = pq.ParquetWriter(file, schema, **_options(group))
                writer.write_table(group)
        finally:
            if writer is not None:
                writer.close()

    def read(
        self, path: str, shape: Shape, schema: pa.Schema, budget: Budget, start: int, stop: int
    ) -> Iterator[Any]:
        """A range of the rows of a file that `write` made."""
        for table in _read_rows(path, budget, None, start, stop):
            same = table.schema.types == schema.types
            yield table if same else table.cast(schema)  # Parquet has no seconds, for one.


def _check_types(schema: pa.Schema) -> None:
    if not parquet_holds(schema):
        field = next(field for field in schema if not parquet_holds(pa.schema([field])))
        raise JobError(
            f"Parquet cannot hold the column {field.name!r}, of {field.type}. Convert it."
        )


def _row_group_tables(tables: Iterator[Any], schema: pa.Schema, size: int) -> Iterator[pa.Table]:
    held, weight, any_given = [], 0, False
    for table in tables:
        held.append(table)
        weight += table.nbytes + table.num_rows
        if weight >= size:
            yield pa.Table.from_batches(held, schema)
            held, weight, any_given = [], 0, True
    if held or not any_given:
        yield pa.Table.from_batches(held, schema)


def _options(table: pa.Table) -> dict[str, Any]:
    """Spends no time on a column where a sample shows that nothing would come of it."""
    if any(pa.types.is_nested(kind) for kind in table.schema.types):
        return {}
    columns = dict(zip(table.column_names, table.slice(0, _SAMPLE_ROWS).columns))
    return {
        "use_dictionary": [name for name, column in columns.items() if _repeats(column)],
        "compression": {n: "none" if _is_noise(c) else "snappy" for n, c in columns.items()},
        "write_statistics": [n for n, c in columns.items() if c.nbytes <= _PAYLOAD_BYTES * len(c)],
        "write_batch_size": max(1, min(_PAGE_BYTES * len(table) // max(table.nbytes, 1), 1 << 14)),
    }


def _is_noise(column: pa.ChunkedArray) -> bool:
    """Whether it is text or bytes that do not compress, such as hashes or compressed files."""
    if column.type not in (pa.string(), pa.binary()) or not len(column):
        return False
    data = string_parts(column.chunk(0))[1][:_SAMPLE_BYTES]
    return bool(data.size >= _SAMPLE_ROWS and pa.compress(data, "snappy").size > 0.95 * data.size)


def _repeats(column: pa.ChunkedArray) -> bool:
    try:
        return 2 * len(pc.unique(column)) < len(column)
    except pa.ArrowNotImplementedError:
        return True
