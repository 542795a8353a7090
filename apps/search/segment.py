"""A segment: some documents, indexed once and never changed. Its files are mapped, not loaded.

The shards hold one table of keys and bytes, in key order. A term's bytes are its postings. Keys
that start with a control character, as no term does, hold the documents' text.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

POSTING = np.dtype([("document", "<u4"), ("count", "<u4"), ("block", "<u2")])
"""`block` is where in the document the term first occurs."""
FACTS, TEXT = "\x01", "\x02"
DOCUMENTS = pa.schema(
    {
        "name": pa.string(),
        "origin": pa.string(),
        "stamp": pa.string(),
        "digest": pa.string(),
        "length": pa.int64(),
        "problem": pa.string(),
    }
)
ENTRIES = pa.schema({"key": pa.string(), "value": pa.binary()})
SHARD_BYTES = 16 << 20


def text_key(document: int, block: int) -> str:
    """The key of one block of a document's text."""
    return f"{TEXT}{document:08x}{block:04x}"


def pack(text: str) -> bytes:
    """A block as it is stored."""
    data = text.encode()
    return len(data).to_bytes(4, "little") + bytes(pa.compress(data, "lz4_raw", asbytes=True))


class Segment:
    """A segment's folder, opened for reading."""

    def __init__(self, folder: str, firsts: Sequence[str]) -> None:
        """`firsts` has the first key of each shard."""
        self.folder, self.firsts = folder, firsts
        self._shards: dict[int, pa.RecordBatch] = {}

    @cached_property
    def documents(self) -> pa.RecordBatch:
        """A row for each document. Its number there is its number in postings."""
        return read(os.path.join(self.folder, "documents.arrow"))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """How many terms each document has."""
        column = self.documents.column("length")
        return np.frombuffer(column.buffers()[1], np.int64, len(column))

    def shard(self, number: int) -> pa.RecordBatch:
        """One shard's keys and values."""
        if number not in self._shards:
            self._shards[number] = read(shard_path(self.folder, number))
        return self._shards[number]

    def postings(self, term: str) -> NDArray[Any]:
        """The documents that have a term."""
        return np.frombuffer(self._get(term), POSTING)

    def block(self, document: int, block: int) -> str:
        """One block of a document's text."""
        data = self._get(text_key(document, block))
        size = int.from_bytes(data[:4], "little")
        return str(pa.decompress(data[4:], size, "lz4_raw", asbytes=True).decode())

    def _get(self, key: str) -> Any:
        if (number := bisect_right(self.firsts, key) - 1) < 0:
            return b""
        keys, values = self.shard(number).columns
        row = bisect_left(keys, key, key=lambda scalar: scalar.as_py())
        found = row < len(keys) and keys[row].as_py() == key
        return values[row].as_buffer() if found else b""


def shard_path(folder: str, number: int) -> str:
    """The file of one shard."""
    return os.path.join(folder, f"shard-{number:05}.arrow")


def read(path: str) -> pa.RecordBatch:
    """The table in a file, mapped."""
    return pa.ipc.open_file(pa.memory_map(path)).get_batch(0)


def write(path: str, table: pa.RecordBatch) -> None:
    """Writes a table, and returns once it is on the disk."""
    with open(path, "xb") as file:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_batch(table)
        file.flush()
        os.fsync(file.fileno())


def write_shards(folder: str, tables: Iterable[pa.RecordBatch]) -> list[str]:
    """Writes entries that are in key order as shards of even size. Returns their first keys."""
    firsts: list[str] = []
    held: list[pa.RecordBatch] = []

    def flush() -> None:
        shard = pa.concat_batches(held)
        write(shard_path(folder, len(firsts)), shard)
        firsts.append(shard.column("key")[0].as_py())
        held.clear()

    size = 0
    for table in filter(len, tables):
        # Each of the two columns also has an offset of 4 bytes.
        ends = np.cumsum(sum(pc.binary_length(own).to_numpy() + 4 for own in table.columns))
        start, done = 0, 0
        while start < len(table):
            stop = min(int(np.searchsorted(ends, done + SHARD_BYTES - size)) + 1, len(table))
            held.append(table[start:stop])
            size += ends[stop - 1] - done
            start, done = stop, ends[stop - 1]
            if size >= SHARD_BYTES:
                flush()
                size = 0
    if held:
        flush()
    return firsts


def starts_with(entries: Any, sign: str) -> Any:
    """Which entries have keys of one kind."""
    return pc.starts_with(entries.column("key"), sign)
