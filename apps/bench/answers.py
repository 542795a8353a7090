"""Reduces an output folder to an answer that any engine's output can be compared with."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from .datasets import files_at
from .outputs import WrongOutput
from .workloads import Workload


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
    batches = ((file, batch) for file in files for batch in workload.output.read(file))
    for file, batch in batches:
        rows += len(batch)
        # A sum, since XOR would let a row that came twice cancel out.
        digest += sum(map(xxh3_64_intdigest, _as_bytes(batch).to_pylist()))
        if workload.sorted_by is not None:
            keys = pa.chunked_array([*last, _comparable(batch[workload.sorted_by])])
            if pc.any(pc.less(keys[1:], keys[:-1])).as_py():
                raise WrongOutput(f"{file.name} is out of order")
            last = keys[-1:].chunks
    return Answer(rows, f"{digest % 2**64:016x}")


def _first_key(workload: Workload, file: Path) -> list[object]:
    first = islice(workload.output.read(file), 1)
    return [batch[workload.sorted_by][0].as_py() for batch in first]


def _as_bytes(batch: pa.RecordBatch) -> pa.Array:
    fields = []
    for column in batch.columns:
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "\0")
        text = column if pa.types.is_binary(column.type) else column.cast(pa.large_string())
        # The length keeps ("a1", 2) apart from ("a", 12), and a null from an empty string.
        fields += [pc.binary_length(text).cast(pa.large_string()), text]
    parts = [part.cast(pa.large_binary()) for part in (*fields, pa.scalar(":"))]
    return pc.binary_join_element_wise(*parts, null_handling="replace")


def _comparable(keys: pa.Array) -> pa.Array:
    # Parts may differ in their string type, and some of those types have no comparison kernel.
    return keys if pa.types.is_primitive(keys.type) else keys.cast(pa.large_string())
