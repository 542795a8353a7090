"""Compiles mappers and reducers to steps: batches in, batches out. They call the user's code."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from types import GeneratorType
from typing import Any

import pyarrow as pa

from raymr.errors import show
from raymr.job import Batched
from raymr.records.batch import Batch, Shape
from raymr.records.columns import to_python
from raymr.records.plain import plain
from raymr.shuffle.budget import Budget
from raymr.shuffle.slabs import Slab, whole_groups
from raymr.tasks.blame import Blame, Upstream
from raymr.tasks.collect import collect, collect_tables, held, records_of
from raymr.tasks.layout import Layout
from raymr.tasks.progress import Progress, Stopped
from raymr.tasks.resizing import mixed, resized
from raymr.tasks.skipping import Skipper


@dataclass(frozen=True)
class Call:
    """A function of the user's, within one attempt."""

    role: str
    function: Callable[..., Any]
    progress: Progress
    budget: Budget


def map_records(
    call: Call, batches: Iterable[Batch], shape: Shape | None, skipper: Skipper | None
) -> Iterator[Batch]:
    """Calls a mapper on each record."""
    progress, context = call.progress, call.progress.context
    batch = None

    def all_or_nothing(record: Any) -> list[Any]:
        assert skipper is not None and batch is not None and context.position is not None
        counters = context.counters.copy()
        try:
            return list(map(held, records_of(call.function(record))))
        except Exception as error:
            if not skipper.takes(error, batch, context.position, record):
                raise
        context.counters = counters
        return []

    def calls() -> Iterator[Iterable[Any]]:
        nonlocal batch
        function = call.function if skipper is None else all_or_nothing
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
        if batch is None or context.position is None:
            return ""
        return batch.place(context.position).text

    with Blame(call.role, where):
        yield from collect(chain.from_iterable(calls()), shape, call.budget.batch)


def map_tables(
    call: Call, batches: Iterable[Batch], how: Batched, skipper: Skipper | None
) -> Iterator[Batch]:
    """Calls a batched mapper."""
    context = call.progress.context

    def mapped(batch: Batch) -> Iterator[Batch]:
        assert batch.origin is not None
        context.paths, counters = batch.origin.paths, context.counters.copy()
        call.progress.tick()
        with Blame(call.role, lambda: _extent(batch)):
            try:
                returned = call.function(pa.table(plain(batch.table())))
                output = collect_tables(returned, batch.shape, call.budget.batch)
                yield from output if skipper is None else list(output)
                return
            except Exception as error:
                if isinstance(error, KeyError) and batch.origin.loose:
                    names = show(batch.table().schema.names)
                    error.add_note(f"The file has the columns {names}. columns= respells them.")
                if skipper is None or not skipper.may_take(error):
                    raise
                if len(batch) == 1 and not skipper.takes(error, batch, 0, batch.records()[0]):
                    raise
        # Which rows are bad is found by halves.
        context.counters, half = counters, len(batch) // 2
        for part in (batch.part(0, half), batch.part(half, len(batch))) if half else ():
            yield from mapped(part)

    sized = (
        mixed(batches, how.size, call.budget.chunk) if how.mix_files else resized(batches, how.size)
    )
    for batch in sized:
        yield from mapped(batch)


def _extent(batch: Batch) -> str:
    first, last = batch.place(0), batch.place(len(batch) - 1)
    end = f" and ends at {last.text}" if last.file != first.file else ""
    return f"the batch that starts at {first.text}{end}"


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
