"""The kinds of output that a workload may have, and how a part of each is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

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

    columns: tuple[str, ...]

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        wanted = list(self.columns)
        try:
            with pq.ParquetFile(file) as part:
                if not part.metadata.num_rows:
                    return
                if sorted(found := part.schema_arrow.names) != sorted(wanted):
                    raise WrongOutput(f"{file.name} has the columns {found}, not {wanted}")
                for batch in part.iter_batches():
                    yield batch.select(wanted)
        except (OSError, pa.ArrowException) as error:
            raise WrongOutput(f"{file.name} cannot be read as Parquet: {error}") from error


@dataclass(frozen=True)
class Lines:
    """Text files. A row is the bytes of a line with its ending, in the column `line`."""

    def read(self, file: Path) -> Iterator[pa.RecordBatch]:
        with open(file, "rb") as part:
            while lines := part.readlines(_BLOCK):
                yield pa.record_batch({"line": pa.array(lines, pa.binary())})
