"""Compiles mappers and reducers to steps: batches in, batches out. They call the user's code."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from types import GeneratorType
from typing import Any

import pyarrow as pa

from raymr.errors import show
from raymr.records.batch import Batch, Shape
from raymr.records.columns import to_python
from raymr.records.plain import plain
from raymr.records.tables import concat
from raymr.shuffle.budget import Budget
from raymr.shuffle.slabs import Slab, whole_groups
from raymr.tasks.blame import Blame, Upstream
from raymr.tasks.collect import collect, collect_tables, records_of
from raymr.tasks.layout import Layout
from raymr.tasks.progress import Progress, Stopped


@dataclass(frozen=True)
class Call:
    """A function of the user's, within one attempt."""

    role: str
    function: Callable[..., Any]
    progress: Progress
    budget: Budget


def map_records(call: Call, batches: Iterable[Batch], shape: Shape | None) -> Iterator[Batch]:
    """Calls a mapper on each record."""
    function, progress, context = call.function, call.progress, call.progress.context
    batch = None

    def calls() -> Iterator[Iterable[Any]]:
        nonlocal batch
        for batch in Upstream(batches):
            assert batch.origin is not None
            records = batch.records()
            context.paths = batch.origin.paths
            progress.record_weight = batch.origin.weight / max(len(records), 1)
            for context.position, record in enumerate(records):
                if progress.stopped:
                    raise Stopped
                returned = function(record)
                yield returned if type(returned) is GeneratorType else records_of(returned)
            context.position = None

    def where() -> str:
        if batch is None or batch.origin is None or context.position is None:
            return ""
        return batch.origin.locate(context.position)

    with Blame(call.role, where):
        yield from collect(chain.from_iterable(calls()), shape, call.budget.batch)


def map_tables(call: Call, batches: Iterable[Batch], size: int | None) -> Iterator[Batch]:
    """Calls a batched mapper on tables of at most `size` rows."""
    for batch, start, table in _resized(batches, size):
        assert batch.origin is not None
        locate, paths = batch.origin.locate, batch.origin.paths
        call.progress.context.paths = paths[start : start + len(table)] if len(paths) > 1 else paths
        with Blame(call.role, lambda: f"the batch that starts at {locate(start)}"):  # noqa: B023
            returned = call.function(pa.table(plain(table)))
            yield from collect_tables(returned, batch.shape, call.budget.batch)
        call.progress.tick()


def _resized(batches: Iterable[Batch], size: int | None) -> Iterator[tuple[Batch, int, Any]]:
    """Tables of `size` rows, short only at the end of a file, each with where it starts."""
    held: list[tuple[Batch, int, pa.RecordBatch]] = []
    rows = 0
    for batch in batches:
        if held and held[0][0].origin.paths != batch.origin.paths:  # type: ignore[union-attr]
            yield *held[0][:2], concat([table for _, _, table in held])
            held, rows = [], 0
        table, start = batch.table(), 0
        while start < table.num_rows:
            piece = table.slice(start, None if size is None else size - rows)
            held.append((batch, start, piece))
            start, rows = start + piece.num_rows, rows + piece.num_rows
            if size in (None, rows):
                yield *held[0][:2], concat([table for _, _, table in held])
                held, rows = [], 0
    if held:
        yield *held[0][:2], concat([table for _, _, table in held])


def reduce_records(call: Call, slabs: Iterable[Slab], layout: Layout) -> Iterator[Batch]:
    """Calls a reducer on each key. A group that spans slabs streams, so it need not fit."""
    function, progress = call.function, call.progress
    stream = Upstream(slabs)
    key: Any = None
    ahead: Slab | None = None
    spanning = False

    def rest_of_group() -> Iterator[list[Any]]:
        nonlocal ahead, spanning
        while spanning and (ahead := next(stream, None)) is not None and ahead.continues:
            spanning = len(ahead.starts) == 1
            yield layout.values(ahead.table if spanning else ahead.table.slice(0, ahead.starts[1]))
        spanning = False

    def calls() -> Iterator[Iterable[Any]]:
        nonlocal key, ahead, spanning
        ahead = next(stream, None)
        while (slab := ahead) is not None:
            starts = slab.starts[slab.continues :]
            keys = to_python(layout.keys(slab.table).take(starts))
            values = layout.values(slab.table.slice(starts[0]))
            edges = (starts - starts[0]).tolist()
            for key, (start, stop) in zip(keys, pairwise(edges)):
                if progress.stopped:
                    raise Stopped
                progress.ticks += 1
                returned = function(key, iter(values[start:stop]))
                yield returned if type(returned) is GeneratorType else records_of(returned)
            key, spanning, rest = keys[-1], True, rest_of_group()
            yield records_of(function(key, chain(values[edges[-1] :], chain.from_iterable(rest))))
            # The reducer may have left values unread.
            while spanning and (ahead := next(stream, None)) is not None:
                spanning = ahead.continues and len(ahead.starts) == 1
            rest.close()  # type: ignore[attr-defined]

    with Blame(call.role, lambda: f"the key {show(key)}"):
        yield from collect(chain.from_iterable(calls()), None, call.budget.batch)


def reduce_tables(
    call: Call, slabs: Iterable[Slab], layout: Layout, size: int | None
) -> Iterator[Batch]:
    """Calls a batched reducer on tables of whole groups."""

    def key_of(table: pa.RecordBatch) -> str:
        return show(to_python(layout.keys(table)[:1])[0])

    def check(table: pa.RecordBatch, held: int) -> None:
        call.budget.check_group(layout.keys(table), held, "a batched reducer")

    for slab in whole_groups(slabs, check):
        edges, start = [*slab.starts.tolist(), slab.table.num_rows], 0
        for index in range(1, len(edges)) if size else [len(edges) - 1]:
            if size and index + 1 < len(edges) and edges[index + 1] - start <= size:
                continue
            table, start = slab.table.slice(start, edges[index] - start), edges[index]
            with Blame(call.role, lambda: f"the batch that starts at the key {key_of(table)}"):  # noqa: B023
                returned = call.function(pa.table(plain(layout.restore(table))))
                yield from collect_tables(returned, Shape.ROW, call.budget.batch)
            call.progress.tick()
