"""Guesses the key ranges of a large sort from the first records of its splits.

Maps cut their runs at the guesses. If those turn out to be good, they become the ranges, and no
chunk is read by two reducers. A bad guess costs nothing, since the ranges are then chosen afresh.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from raymr.errors import Error
from raymr.formats.source import Reader, Split
from raymr.job import Job, each
from raymr.records.tables import concat_columns
from raymr.shuffle.budget import Budget
from raymr.shuffle.ordering import sort_indices
from raymr.tasks.layout import Fields

SMALLEST_INPUT = 64 << 20
_KEYS_PER_PARTITION = 2000
_MOST_SPLITS = 32
_MOST_BYTES_PER_SPLIT = 2 << 20
_READING = Budget(16 << 20)


def guess_bounds(
    job: Job,
    splits: Sequence[tuple[str | None, Split]],
    readers: Mapping[str | None, Reader],
    partitions: int,
) -> pa.Array | None:
    """The first key of each range but the first. A mapper's keys are not known before it runs."""
    weight = sum(piece.weight for _, split in splits for piece in split)
    if not job.sort or partitions < 2 or any(each(job.mapper)) or weight < SMALLEST_INPUT:
        return None
    chosen = splits[:: math.ceil(len(splits) / _MOST_SPLITS)]
    wanted, columns = _KEYS_PER_PARTITION * partitions / len(chosen), []
    for source, split in chosen:
        rows = size = 0
        with suppress(Error):  # The map will say what is wrong with its input.
            for batch in filter(len, readers[source](split, _READING)):
                if batch.origin is not None and batch.origin.unreadable:
                    break
                fields = Fields(job, source, batch, set())
                columns.append(fields.keys())
                rows, size = rows + fields.rows, size + fields.table.nbytes
                if rows >= wanted or size >= _MOST_BYTES_PER_SPLIT:
                    break
    if not columns:
        return None
    keys = concat_columns(columns)
    order = sort_indices([(keys, job.descending)], len(keys))
    return keys.take(order[np.arange(1, partitions) * len(keys) // partitions])
