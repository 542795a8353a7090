"""Copies the rows of a table in a given order, a piece at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.records.columns import Numbers, string_parts
from raymr.records.tables import slices


class Gather:
    """Takes rows from one table."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self._schema, self._kernels = table.schema, [_kernel(column) for column in table.columns]
        self._row_bytes = max(table.nbytes / max(table.num_rows, 1), 1)

    def rows(self, rows: Numbers, size: int) -> Iterator[pa.RecordBatch]:
        """These rows, in tables of about `size` bytes."""
        step = max(1, int(size / self._row_bytes))
        for start in range(0, len(rows), step):
            columns = [kernel(rows[start : start + step]) for kernel in self._kernels]
            piece = pa.RecordBatch.from_arrays(columns, schema=self._schema)
            yield from slices(piece, size) if piece.get_total_buffer_size() > 2 * size else (piece,)


def _kernel(column: pa.Array) -> Callable[[Numbers], pa.Array]:
    """NumPy copies values of one width twice as fast as Arrow, and ids and codes often have one."""
    kind = column.type
    if pa.types.is_null(kind):
        return lambda rows: pa.nulls(len(rows))
    if len(column) and not column.null_count:
        if kind in (pa.string(), pa.binary()):
            offsets, data = string_parts(column)
            if (width := int(offsets[1])) and (np.diff(offsets) == width).all():
                return partial(_take_strings, kind, np.frombuffer(data, f"V{width}"))
        elif pa.types.is_primitive(kind) and not pa.types.is_boolean(kind):
            width = kind.byte_width
            values = np.frombuffer(
                column.buffers()[1], f"V{width}", len(column), column.offset * width
            )
            return partial(_take_values, kind, values)
    return partial(pc.take, column, boundscheck=False)


def _take_values(kind: pa.DataType, values: Numbers, rows: Numbers) -> pa.Array:
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(values.take(rows))])


def _take_strings(kind: pa.DataType, values: Numbers, rows: Numbers) -> pa.Array:
    offsets = np.arange(0, (len(rows) + 1) * values.itemsize, values.itemsize, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.take(rows))]
    return pa.Array.from_buffers(kind, len(rows), buffers)
