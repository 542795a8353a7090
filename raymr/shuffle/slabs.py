"""Finds the groups in a stream of sorted tables, where a group may span many."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers
from raymr.records.tables import concat
from raymr.shuffle.ordering import Ordering


@dataclass(frozen=True)
class Slab:
    """One table of a sorted stream."""

    table: pa.RecordBatch
    starts: Numbers
    """The first row of each group in it."""
    continues: bool = False
    """Whether its first group began in an earlier slab."""


def slabs(tables: Iterable[pa.RecordBatch], keys: Ordering) -> Iterator[Slab]:
    """The tables with their groups marked."""
    last = None
    for table in tables:
        yield Slab(table, keys.starts(table), keys.code_at(table, 0) == last)
        last = keys.code_at(table, table.num_rows - 1)


def whole_groups(
    stream: Iterable[Slab], check: Callable[[pa.RecordBatch, int], None]
) -> Iterator[Slab]:
    """Slabs that cut no group. `check` sees the start and the bytes of each group that spans."""
    held: list[pa.RecordBatch] = []
    size = 0
    for slab in stream:
        starts, last = slab.starts[slab.continues :], int(slab.starts[-1])
        if slab.continues:
            size += slab.table.slice(0, starts[0] if len(starts) else None).nbytes
            check(held[0], size)
        if not len(starts):
            held.append(slab.table)
            continue
        before = sum(table.num_rows for table in held)
        if before + last:
            starts = np.concatenate([np.zeros(min(before, 1), np.intp), starts[:-1] + before])
            yield Slab(concat([*held, slab.table.slice(0, last)]), starts)
        held = [slab.table.slice(last)]
        size = held[0].nbytes
    if held:
        yield Slab(concat(held), np.zeros(1, np.intp))
