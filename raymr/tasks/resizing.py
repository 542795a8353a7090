"""Cuts and joins the batches that were read into those that a batched mapper asks for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from raymr.records.batch import Batch, joined
from raymr.records.plain import has_pickles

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


def mixed(batches: Iterable[Batch], size: int | None, room: int) -> Iterator[Batch]:
    """Like `resized`, but of no one file: small batches that are alike make up `room` bytes."""
    ready = (
        b if isinstance(b.data, str) else replace(b, data=b.table()) for b in batches if len(b)
    )
    for _, alike in groupby(ready, _kind):
        yield from resized(_filled(alike, room), size)


def _kind(batch: Batch) -> object:
    """Equal for batches that can share a table. Two pickled columns may hold different types."""
    if isinstance(batch.data, str):
        return None
    schema = batch.table().schema
    return object() if any(map(has_pickles, schema.types)) else schema


def _filled(batches: Iterable[Batch], room: int) -> Iterator[Batch]:
    parts: list[Batch] = []
    held = 0
    for batch in batches:
        data = batch.data
        weight = len(data) if isinstance(data, str) else batch.table().get_total_buffer_size()
        if parts and held + weight > room:
            yield _pathless(joined(parts))
            parts, held = [], 0
        parts.append(batch)
        held += weight + _BATCH_OVERHEAD
    yield _pathless(joined(parts))


def _pathless(batch: Batch) -> Batch:
    assert batch.origin is not None
    return replace(batch, origin=replace(batch.origin, paths=()))
