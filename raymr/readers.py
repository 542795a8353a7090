"""The functions that make a Source."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileSystem

from raymr.errors import UsageError, describe
from raymr.formats.listing import Listing, Paths
from raymr.formats.parquet import ParquetSource
from raymr.formats.source import Source
from raymr.formats.stored import MemorySource, items_source
from raymr.formats.text import Encoding, TextSource, WholeFileSource
from raymr.records.batch import Shape
from raymr.records.foreign import adopt


def read_text(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    filesystem: FileSystem | None = None,
) -> Source:
    """Each line of some files, without its ending. In a table, a line is the column `text`."""
    return TextSource(Listing(paths, filesystem), Encoding(encoding, errors))


def read_files(
    paths: Paths,
    binary: bool = False,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    filesystem: FileSystem | None = None,
) -> Source:
    """A pair `(path, contents)` for each file."""
    return WholeFileSource(
        Listing(paths, filesystem), None if binary else Encoding(encoding, errors)
    )


def read_parquet(paths: Paths, *, filesystem: FileSystem | None = None) -> Source:
    """Each row of some Parquet files."""
    return ParquetSource(Listing(paths, filesystem))


def from_items(items: Iterable[Any]) -> Source:
    """Each of these items, as it is now."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise UsageError(
            f"from_items takes a list or another iterable of items, not {describe(items)}."
        )
    if hasattr(items, "__arrow_c_stream__") and hasattr(items, "columns"):
        raise UsageError(
            f"from_items would take a {type(items).__name__}'s columns. Use from_arrow."
        )
    return items_source(items)


def from_arrow(table: Any) -> Source:
    """Each row of an Arrow table or stream, such as a pandas, Polars or DuckDB one."""
    if not hasattr(table, "__arrow_c_stream__"):
        raise UsageError(f"from_arrow takes an Arrow table or stream, not {describe(table)}.")
    try:
        return MemorySource(Shape.ROW, list(adopt(pa.table(table))))
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"from_arrow cannot read the {type(table).__name__}: {error}") from None
