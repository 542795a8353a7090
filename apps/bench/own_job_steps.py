"""Translates a Job's mapper and reducer to calls on a Ray Data dataset."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from ray.data import aggregate

import raymr
from raymr.aggregates import Aggregate
from raymr.job import Batched, names

from .engines import cpus
from .own_job_forms import Form
from .own_job_request import Refused

_AGGREGATES: dict[type, Callable[..., Any]] = {
    raymr.Sum: aggregate.Sum,
    raymr.Count: aggregate.Count,
    raymr.Min: aggregate.Min,
    raymr.Max: aggregate.Max,
    raymr.Mean: aggregate.Mean,
    raymr.CountDistinct: aggregate.CountDistinct,
    raymr.Collect: aggregate.AsList,
}


@dataclass(frozen=True)
class Link:
    """One job of a chain, with the forms of its input, its mapper's output and its own."""

    job: Any
    given: Form
    mapped: Form
    made: Form

    @property
    def keys(self) -> list[str]:
        return self.mapped.keys if self.job.key is None else list(names(self.job.key))

    @property
    def values(self) -> list[str] | None:
        """The columns of the value, unless it is all but the key."""
        if self.job.key is None:
            return self.mapped.values
        return None if self.job.value is None else list(names(self.job.value))

    @property
    def aggregates(self) -> dict[str, Any]:
        reducer = self.job.reducer
        if isinstance(reducer, Mapping):
            return dict(reducer)
        return {"value": reducer} if type(reducer) in _AGGREGATES else {}

    @property
    def order(self) -> list[tuple[str, Any]]:
        """The secondary sort, as Arrow takes it."""
        by = self.job.sort_values
        if by is True and self.values is None:
            raise Refused("sort_values=True on whole rows")
        if by and by is not True and self.job.key is None:
            raise Refused("sort_values by a field of a pair's value")
        columns = (self.values or []) if by is True else names(by or None)
        return [
            (c.removeprefix("-"), "descending" if c[0] == "-" else "ascending") for c in columns
        ]

    def pair(self, row: dict[str, Any]) -> tuple[Any, Any]:
        key, value = self.job.key, self.job.value
        if key is None:
            pair: tuple[Any, Any] = self.mapped.record(row)
            return pair
        if value is None:
            keys = names(key)
            return _pick(row, key), {name: cell for name, cell in row.items() if name not in keys}
        return _pick(row, key), _pick(row, value)


def apply(link: Link, data: Any) -> Any:
    """The dataset after one job. A combiner may run no times, and Ray Data has none."""
    job, data = link.job, _map(link, data)
    if link.aggregates:
        data = _aggregate(link, data)
    elif job.reducer is not None:
        data = _reduce(link, data)
    elif job.sort:
        data = _sort(link, data, link.order)
    return data.repartition(job.partitions) if job.partitions and not _hashes(link) else data


def _hashes(link: Link) -> bool:
    return link.job.reducer is not None and not link.job.sort and bool(link.keys)


def _map(link: Link, data: Any) -> Any:
    mapper, given, mapped = link.job.mapper, link.given, link.mapped
    if isinstance(mapper, Batched):
        _flat(given, mapped)
        call, options = _callable(mapper.function, lambda f, table: _tables(f(table)))
        return data.map_batches(call, batch_format="pyarrow", batch_size=mapper.size, **options)
    if mapper is None:
        return data

    def rows(function: Any, row: Any) -> Iterator[Any]:
        return map(mapped.row, function(given.record(row)) or ())

    call, options = _callable(mapper, rows)
    return data.flat_map(call, **options)


def _aggregate(link: Link, data: Any) -> Any:
    wanted, columns, fields = [], dict.fromkeys(link.keys), []
    for name, each in link.aggregates.items():
        if type(each) is raymr.Count and each.column is None:
            wanted.append(aggregate.Count(alias_name=name))
            continue
        if each.column is None and len(link.values or ()) != 1:
            raise Refused(f"{type(each).__name__} of a value of several columns")
        column = each.column or (link.values or [])[0]
        if link.job.key is None and column != "value":
            fields.append(column)
        columns[column] = None
        nulls = type(each) is not raymr.Collect
        wanted.append(_AGGREGATES[type(each)](column, ignore_nulls=nulls, alias_name=name))
    if fields:

        def with_fields(table: pa.Table) -> pa.Table:
            for field in set(fields):
                table = table.append_column(field, pc.struct_field(table["value"], field))
            return table

        data = data.map_batches(with_fields, batch_format="pyarrow", batch_size=None)
    data = data.select_columns(list(columns)) if columns else data
    data = _groups(link, data).aggregate(*wanted)
    data = _sort(link, data, []) if link.job.sort and link.keys else data
    made = link.made.keys if link.made.shape == "pair" else link.keys
    if not link.keys and link.made.shape == "pair":
        return data.map(lambda row: {"key": [], **row})
    renamed = {old: new for old, new in zip(link.keys, made) if old != new}
    return data.rename_columns(renamed) if renamed else data


def _reduce(link: Link, data: Any) -> Any:
    job, made, order = link.job, link.made, link.order
    reducer = _top(link, job.reducer) if isinstance(job.reducer, Aggregate) else job.reducer
    direction = "descending" if job.descending else "ascending"
    by = [(key, direction) for key in link.keys] + order
    if link.values is not None and job.key is not None and not isinstance(reducer, Batched):
        data = data.select_columns(list(dict.fromkeys([*dict(by), *link.values])))

    def in_order(table: pa.Table) -> pa.Table:
        return table.sort_by(by) if order else table

    def tables(function: Any, table: pa.Table) -> Iterator[pa.Table]:
        return _tables(function(in_order(table)) if len(table) else None)

    def records(function: Any, table: pa.Table) -> Iterator[pa.Table]:
        groups = groupby(map(link.pair, in_order(table).to_pylist()), itemgetter(0))
        found = [r for key, pairs in groups for r in function(key, (v for _, v in pairs)) or ()]
        return _tables(made.table(found) if found else None)

    if isinstance(reducer, Batched):
        _flat(link.mapped, made)
        call, options = _callable(reducer.function, tables)
    else:
        call, options = _callable(reducer, records)
        if not job.sort:
            return _groups(link, data).map_groups(call, batch_format="pyarrow", **options)
    # This is the shuffle that map_groups makes, which can neither descend nor pass many groups.
    if not link.keys:
        data = data.repartition(1)
    elif job.sort:
        data = _sort(link, data, [])
    else:
        data = data.repartition(job.partitions or cpus(), keys=link.keys, sort=True)
    return data.map_batches(call, batch_format="pyarrow", batch_size=None, **options)


def _top(link: Link, top: Any) -> Callable[[Any, Iterator[Any]], list[Any]]:
    """Ray Data has no aggregate for the largest values."""
    columns = list(names(link.job.value))
    field = columns.index(top.by) if top.by in columns else top.by
    whole = top.by is None or link.job.value == top.by

    def size(value: Any) -> Any:
        return value if whole else value[field]

    def largest(key: Any, values: Iterator[Any]) -> list[Any]:
        return [(key, heapq.nlargest(top.n, (v for v in values if size(v) is not None), key=size))]

    return largest


def _groups(link: Link, data: Any) -> Any:
    return data.groupby(link.keys or None, num_partitions=link.job.partitions)


def _sort(link: Link, data: Any, order: list[tuple[str, Any]]) -> Any:
    descending = [link.job.descending] * len(link.keys) + [way == "descending" for _, way in order]
    return data.sort([*link.keys, *dict(order)], descending=descending)


def _callable(code: Any, body: Callable[[Any, Any], Iterator[Any]]) -> tuple[Any, dict[str, Any]]:
    """A function for tasks or, of a class, a class for a pool of actors; and its options."""
    if not isinstance(code, type):

        def call(given: Any) -> Iterator[Any]:
            yield from body(code, given)

        return call, {}

    class Call:
        def __init__(self) -> None:
            self._built = code()

        def __call__(self, given: Any) -> Iterator[Any]:
            yield from body(self._built, given)

    # A pool that held every CPU from the start would leave none to read the input.
    return Call, {"compute": ray.data.ActorPoolStrategy(min_size=1, max_size=cpus())}


def _tables(returned: Any) -> Iterator[pa.Table]:
    one = isinstance(returned, Mapping) or hasattr(returned, "__arrow_c_stream__")
    return map(pa.table, [returned] if one else returned or ())


def _flat(*forms: Form) -> None:
    if any(form.key_width or form.value_width for form in forms):
        raise Refused("a batched function on pairs that hold tuples")


def _pick(row: dict[str, Any], columns: Any) -> Any:
    return row.get(columns) if isinstance(columns, str) else tuple(map(row.get, columns))
