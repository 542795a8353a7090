"""Takes in Arrow data from outside, in the one layout that the engine uses for each type."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import pyarrow as pa

from raymr.errors import InputError
from raymr.records.columns import HIDDEN
from raymr.records.tables import slices, table_of

_LARGEST_TABLE = 256 << 20
_FINE_TIME = pa.time64("ns")


def adopt(data: pa.RecordBatch | pa.Table) -> Iterator[pa.RecordBatch]:
    """The same rows with no dictionaries, views, 64-bit offsets or nanoseconds of the day."""
    if isinstance(data, pa.Table) and data.schema.pandas_metadata:
        # pandas makes a column of an unnamed index, but only if filtering has left gaps in it.
        data = data.select([n for n in data.column_names if not n.startswith("__index_level_")])
    names = data.schema.names
    _check_names(names)
    kinds = [_canonical(kind) for kind in data.schema.types]
    tables = [data] if isinstance(data, pa.RecordBatch) else data.to_batches()
    for table in tables or [pa.RecordBatch.from_pylist([], data.schema)]:
        small = table.get_total_buffer_size() <= _LARGEST_TABLE
        for piece in [table] if small else slices(table, _LARGEST_TABLE):
            columns = map(_cast, names, piece.columns, kinds)
            yield table_of(dict(zip(names, columns)), piece.num_rows)


def _cast(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(column.type):
        return _cast(name, column.dictionary, kind).take(column.indices)
    if column.offset:  # A cast to 32-bit offsets looks at the whole buffer, not at the slice.
        column = pa.concat_arrays([column])
    has_fine_times = str(_FINE_TIME) in str(column.type)
    if "list_view<" not in str(column.type):  # Arrow casts these to lists with broken offsets.
        try:
            return column.cast(kind)
        except pa.ArrowNotImplementedError:
            pass
        except pa.ArrowInvalid:
            if not has_fine_times:
                raise
    if has_fine_times:
        raise InputError(
            f"The column {name!r} has times of day in nanoseconds, which Python would cut short. "
            "Cast it to microseconds or to a duration, or leave it out."
        )
    return pa.array(column.to_pylist(), kind)


def _check_names(names: list[str]) -> None:
    for name, count in Counter(names).items():
        # Only raymr's own pickled columns have such a name, so no input can be unpickled.
        if name.startswith(HIDDEN):
            raise InputError(f"The column name {name!r} starts with a control character.")
        if count > 1:
            raise InputError(f"There are {count} columns named {name!r}. Rename all but one.")


@lru_cache(maxsize=1024)
def _canonical(kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind):
        return pa.binary()
    if kind == _FINE_TIME:
        return pa.time64("us")
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return _canonical(kind.value_type)
    if types.is_struct(kind):
        _check_names(kind.names)
        return pa.struct([(field.name, _canonical(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_canonical(kind.key_type), _canonical(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(_canonical(kind.value_type), kind.list_size)
    if types.is_nested(kind) and not types.is_union(kind):
        return pa.list_(_canonical(kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        _canonical(kind.storage_type)
    return kind
