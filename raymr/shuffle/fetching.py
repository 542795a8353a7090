"""Reads the chunks of many segments in order, fetching far ones ahead and in bounded pieces."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import groupby
from typing import TypeVar

import pyarrow as pa

from raymr.shuffle.budget import Budget
from raymr.shuffle.segments import Chunk, Segment, read_chunk, read_chunks
from raymr.storage import files

T = TypeVar("T")

_AHEAD = 4
_PIECE_CHUNKS = 8
_TICK_EVERY = 0.1


def ahead(calls: Iterable[Callable[[], T]], tick: Callable[[], None], width: int) -> Iterator[T]:
    """The results of some calls in order, with the next few under way in threads."""
    threads, running = ThreadPoolExecutor(width, "raymr-fetch"), deque[Future[T]]()

    def oldest() -> T:
        # A fetch has a deadline of its own, so waiting for one is not a stall.
        while not wait([running[0]], _TICK_EVERY).done:
            tick()
        return running.popleft().result()

    try:
        for call in calls:
            running.append(threads.submit(call))
            if len(running) >= width:
                yield oldest()
        while running:
            yield oldest()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def fetched(
    chunks: Sequence[tuple[Segment, Chunk]], budget: Budget, tick: Callable[[], None]
) -> Iterator[pa.RecordBatch]:
    """The rows of each chunk."""
    runs = [(s, [chunk for _, chunk in own]) for s, own in groupby(chunks, lambda pair: pair[0])]
    near = [files.is_near(segment.path) for segment, _ in runs]
    pieces = (
        partial(read_chunks, segment, piece)
        for (segment, own), is_near in zip(runs, near)
        if not is_near
        for piece in _pieces(own, _PIECE_CHUNKS * budget.chunk)
    )
    far = (table for tables in ahead(pieces, tick, _AHEAD) for table in tables)
    for (segment, own), is_near in zip(runs, near):
        for chunk in own:
            yield read_chunk(segment, chunk) if is_near else next(far)


def _pieces(chunks: Sequence[Chunk], size: int) -> Iterator[list[Chunk]]:
    piece: list[Chunk] = []
    held = 0
    for chunk in chunks:
        if piece and held + chunk.size > size:
            yield piece
            piece, held = [], 0
        piece.append(chunk)
        held += chunk.size
    yield piece
