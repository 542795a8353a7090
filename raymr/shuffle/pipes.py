"""A segment store with no files: bounded queues from running maps to running reduces."""

import queue
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa

from raymr.shuffle.segments import Segment

_CHECK_EVERY = 0.05


class Pipes:
    """One shuffle's queues. `tick` is called while waiting, and raises if the job has ended."""

    def __init__(self, maps: int, partitions: int, batches: int) -> None:
        self._maps = maps
        self._queues = [queue.Queue[tuple[int, Any]](batches) for _ in range(partitions)]

    def put(self, partition: int, origin: int, item: object, tick: Callable[[], None]) -> None:
        """Waits for room, and hands a reduce something from the map with this number."""
        while True:
            tick()
            with suppress(queue.Full):
                return self._queues[partition].put((origin, item), timeout=_CHECK_EVERY)

    def end(self, origin: int, summary: object, tick: Callable[[], None]) -> None:
        """Tells every reduce that a map has finished."""
        for partition in range(len(self._queues)):
            self.put(partition, origin, summary, tick)

    def receive(
        self, partition: int, summaries: list[Any], tick: Callable[[], None]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """A partition's tables, each with its map, until every map has left its summary."""
        while len(summaries) < self._maps:
            tick()
            try:
                origin, item = self._queues[partition].get(timeout=_CHECK_EVERY)
            except queue.Empty:
                continue
            if isinstance(item, pa.RecordBatch):
                yield origin, item
            else:
                summaries.append(item)


class PipeWriter:
    """Takes a map's chunks as a SegmentWriter does."""

    def __init__(self, pipes: Pipes, origin: int, tick: Callable[[], None]) -> None:
        self._pipes, self._origin, self._tick = pipes, origin, tick
        self._rows = self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def write(self, table: pa.RecordBatch, first: bytes, last: bytes) -> None:
        """Sends a chunk to the partition that its labels name."""
        self._rows, self._size = self._rows + table.num_rows, self._size + table.nbytes
        self._pipes.put(int.from_bytes(first), self._origin, table, self._tick)

    def finish(self) -> Segment:
        """What has been sent. There is no file."""
        return Segment("", self._rows, self._size, 0, 0)
