"""Hands records to Ray Data."""

from typing import Any

import pyarrow as pa

from raymr.errors import UsageError
from raymr.runners.ray.session import ensure_ray

_BLOCK_BYTES = 64 << 20


def to_dataset(stream: pa.RecordBatchReader) -> Any:
    """A Dataset in Ray's object store, which outlives the Result that it came from."""
    try:
        import ray.data
    except ImportError:
        raise UsageError("to_ray_data needs Ray Data: pip install 'ray[data]'.") from None
    ensure_ray()
    blocks, held, size = [], [], 0
    for table in stream:
        held.append(table)
        if (size := size + table.nbytes) >= _BLOCK_BYTES:
            blocks.append(ray.put(pa.Table.from_batches(held)))
            held, size = [], 0
    if held or not blocks:
        blocks.append(ray.put(pa.Table.from_batches(held, stream.schema)))
    return ray.data.from_arrow_refs(blocks)
