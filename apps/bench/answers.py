"""Reduces an output folder to an answer that any engine's output can be compared with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from .datasets import files_at
from .workloads import Workload


class WrongOutput(Exception):
    """An output that is wrong whatever the other engines say."""


@dataclass(frozen=True)
class Answer:
    """Equal for the same rows, in any order, in any files and with any widths of type."""

    rows: int
    digest: str


def read_answer(output: Path, workload: Workload, named_in_order: bool = True) -> Answer:
    """Digests an output, and checks its order if the workload sorts.

    A peer may name its parts in any order, as long as their keys do not overlap.
    """
    files = files_at(output)
    if workload.sorted_by is not None and not named_in_order:
        files.sort(key=partial(_first_key, workload))
    rows = digest = 0
    last: list[pa.Array] = []
    for file, batch in _batches(files, workload.columns):
        rows += len(batch)
        # A sum, since XOR would let a row that came twice cancel out.
        digest += sum(map(xxh3_64_intdigest, _as_bytes(batch, workload.columns).to_pylist()))
        if workload.sorted_by is not None:
            keys = pa.chunked_array([*last, _comparable(batch[workload.sorted_by])])
            if pc.any(pc.less(keys[1:], keys[:-1])).as_py():
                raise WrongOutput(f"{file.name} is out of order")
            last = keys[-1:].chunks
    return Answer(rows, f"{digest % 2**64:016x}")


def _first_key(workload: Workload, file: Path) -> list[object]:
    first = islice(_batches([file], workload.columns), 1)
    return [batch[workload.sorted_by][0].as_py() for _, batch in first]


def _batches(files: list[Path], columns: tuple[str, ...]) -> Iterator[tuple[Path, pa.RecordBatch]]:
    for file in files:
        try:
            with pq.ParquetFile(file) as part:
                if not part.metadata.num_rows:
                    continue
                if sorted(found := part.schema_arrow.names) != sorted(columns):
                    raise WrongOutput(f"{file.name} has the columns {found}, not {list(columns)}")
                for batch in part.iter_batches():
                    yield file, batch
        except (OSError, pa.ArrowException) as error:
            raise WrongOutput(f"{file.name} cannot be read as Parquet: {error}") from error


def _as_bytes(batch: pa.RecordBatch, columns: tuple[str, ...]) -> pa.Array:
    fields = []
    for name in columns:
        text = batch[name].cast(pa.large_string())
        # The length keeps ("a1", 2) apart from ("a", 12), and a null from an empty string.
        fields += [pc.binary_length(text).cast(pa.large_string()), text]
    separator = pa.scalar(":", pa.large_string())
    joined = pc.binary_join_element_wise(*fields, separator, null_handling="replace")
    return joined.cast(pa.large_binary())


def _comparable(keys: pa.Array) -> pa.Array:
    # Parts may differ in their string type, and some of those types have no comparison kernel.
    return keys if pa.types.is_primitive(keys.type) else keys.cast(pa.large_string())
