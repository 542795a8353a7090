"""Cuts and joins the batches that were read into those that a batched mapper asks for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from raymr.records.batch import Batch, joined

_BATCH_OVERHEAD = 1024
"""What a batch holds besides its records, in bytes."""


def resized(batches: Iterable[Batch], size: int | None) -> Iterator[Batch]:
    """Batches of `size` rows, short only at the end of a file."""
    parts: list[Batch] = []
    rows, paths = 0, None
    for batch in filter(len, batches):
        batch, start = replace(batch, data=batch.table()), 0
        if size is None:
            yield batch
            continue
        assert batch.origin is not None
        if parts and batch.origin.paths != paths:
            yield joined(parts)
            parts, rows = [], 0
        paths = batch.origin.paths
        while start < len(batch):
            parts.append(batch.part(start, start + size - rows))
            start, rows = start + len(parts[-1]), rows + len(parts[-1])
            if rows == size:
                yield joined(parts)
                parts, rows = [], 0
    if parts:
        yield joined(parts)


def mixed(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Batches that are of no one file: small ones with the same columns make up `size` bytes."""
    parts: list[Batch] = []
    held, columns = 0, None
    for batch in filter(len, batches):
        if isinstance(batch.data, str):
            own, weight = None, len(batch.data)
        else:
            batch = replace(batch, data=(table := batch.table()))
            own, weight = table.schema, table.get_total_buffer_size()
        if parts and (own != columns or held + weight > size):
            yield _pathless(joined(parts))
            parts, held = [], 0
        parts.append(batch)
        held, columns = held + weight + _BATCH_OVERHEAD, own
    if parts:
        yield _pathless(joined(parts))


def _pathless(batch: Batch) -> Batch:
    assert batch.origin is not None
    return replace(batch, origin=replace(batch.origin, paths=()))
