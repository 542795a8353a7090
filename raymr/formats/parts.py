"""Writes the part files of a named output, under names of the attempt's own."""

import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Protocol

import pyarrow as pa

from raymr.errors import JobError
from raymr.formats.parquet import ParquetFormat
from raymr.formats.tsv import TextFormat
from raymr.records.batch import Shape
from raymr.records.plain import common_schema, conform, plain
from raymr.shuffle.budget import Budget
from raymr.shuffle.segments import Damaged, writing

_WRITEBACK_BYTES = 4 << 20


class Format(Protocol):
    """An output format."""

    suffix: str

    def write(
        self,
        file: BinaryIO,
        shape: Shape,
        schema: pa.Schema,
        tables: Iterator[pa.RecordBatch],
        budget: Budget,
    ) -> None:
        """Writes tables of one schema as one file."""

    def read(
        self, path: str, shape: Shape, schema: pa.Schema, budget: Budget, start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        """A range of the rows of a file that `write` made."""


FORMATS: dict[str, Format] = {"parquet": ParquetFormat(), "text": TextFormat()}


@dataclass(frozen=True)
class PartFile:
    """A finished file that is not yet published."""

    path: str
    schema: pa.Schema
    rows: int
    size: int
    modified: int

    def is_at(self, path: str) -> bool:
        """Whether this very file, whole, is at a path."""
        try:
            stat = os.stat(path)
        except FileNotFoundError:
            return False
        return (stat.st_size, stat.st_mtime_ns) == (self.size, self.modified)


@dataclass(frozen=True)
class PartWriter:
    """Writes parts in one format into one folder."""

    format: Format
    folder: str
    budget: Budget

    def write(self, shape: Shape, tables: Iterable[pa.RecordBatch]) -> list[PartFile]:
        """Writes one part: as one file, or as several if the schema has to widen on the way."""
        files = []
        stream = map(plain, tables)
        ahead = [table] if (table := next(stream, None)) is not None else []
        schema = pa.schema([])
        while ahead:
            schema = common_schema([schema, ahead[0].schema])
            files.append(self._write_file(shape, schema, _while_fitting(ahead, stream, schema)))
        return files

    def rewrite(
        self, shape: Shape, files: Iterable[PartFile], schema: pa.Schema, tick: Callable[[], None]
    ) -> PartFile:
        """Writes the files of one part again, as one file with the output's schema."""

        def tables() -> Iterator[pa.RecordBatch]:
            for file in (file for file in files if file.rows):
                if not file.is_at(file.path):
                    raise Damaged(file.path)
                for table in self.format.read(
                    file.path, shape, file.schema, self.budget, 0, file.rows
                ):
                    tick()
                    yield conform(table, schema)

        return self._write_file(shape, schema, tables())

    def _write_file(
        self, shape: Shape, schema: pa.Schema, tables: Iterator[pa.RecordBatch]
    ) -> PartFile:
        path = os.path.join(self.folder, f"{uuid.uuid4().hex}.part")
        rows = started = 0

        def counted() -> Iterator[pa.RecordBatch]:
            nonlocal rows, started
            for table in tables:
                rows += table.num_rows
                if rows and not schema.names:
                    raise JobError("An output cannot hold rows that have no columns.")
                yield table
                started = _start_writeback(file, started)

        try:
            with writing(path), open(path, "xb", buffering=1 << 16) as file:
                self.format.write(file, shape, schema, counted(), self.budget)
                file.flush()
                os.fsync(file.fileno())
                stat = os.fstat(file.fileno())
        except BaseException:
            with suppress(OSError):
                os.remove(path)
            raise
        return PartFile(path, schema, rows, stat.st_size, stat.st_mtime_ns)


def _start_writeback(file: BinaryIO, offset: int) -> int:
    """Has Linux write new bytes to disk while the task goes on, so that fsync finds few left."""
    end = file.tell()
    if end - offset < _WRITEBACK_BYTES or sys.platform != "linux":
        return offset
    # The advice also frees the pages that are on disk by now, so a large part keeps reusing a few
    # and does not push the shuffle out of the cache.
    os.posix_fadvise(file.fileno(), 0, end, os.POSIX_FADV_DONTNEED)
    return end


def _while_fitting(
    ahead: list[pa.RecordBatch], stream: Iterator[pa.RecordBatch], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Tables up to the first that needs a wider schema, which is left in `ahead`."""
    for table in chain([ahead.pop()], stream):
        if not table.schema.equals(schema) and common_schema([schema, table.schema]) != schema:
            ahead.append(table)
            return
        yield conform(table, schema)
