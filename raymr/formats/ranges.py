"""Reads a file of an object store in few, large requests."""

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

_THREADS = 16
_CHEAP_GAP = 128 << 10
"""Bytes that are quicker to read and drop than to skip with another request."""
T = TypeVar("T")


def in_threads(request: Callable[[Any], T], items: list[Any]) -> list[T]:
    """The answer for each item, with several requests under way at once."""
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(_THREADS, "raymr-request") as pool:
        return list(pool.map(request, items))


class Ranges(io.RawIOBase):
    """A file that answers small reads from its last requests."""

    def __init__(self, file: pa.NativeFile, ahead: int, stop: int) -> None:
        """A request takes `ahead` bytes, unless that leads past `stop`."""
        self._file, self._size = file, int(file.size())
        self._ahead, self._stop, self._position = ahead, stop, 0
        self._spans: list[tuple[int, int]] = []
        self._held: deque[tuple[int, bytes]] = deque(maxlen=1)
        self.failure: Exception | None = None
        """What the store raised. A decoder's own errors have the same types."""

    def expect(self, ranges: Iterable[tuple[int, int]], most: int) -> None:
        """Joins ranges that will be read into requests of at most so many bytes."""
        spans: list[tuple[int, int]] = []
        for start, stop in sorted(ranges):
            if spans and start - spans[-1][1] <= _CHEAP_GAP and stop - spans[-1][0] <= most:
                start = spans.pop()[0]
            spans.append((start, stop))
        # The columns of one batch may lie on both sides of the edge between two requests.
        self._spans, self._held = spans, deque(self._held, maxlen=2)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < stop:
            start, data = self._holding(self._position, stop)
            parts.append(data[self._position - start : stop - start])
            self._position += len(parts[-1])
        return b"".join(parts)

    def _holding(self, start: int, stop: int) -> tuple[int, bytes]:
        for first, data in self._held:
            if first <= start < first + len(data):
                return first, data
        index = bisect_right(self._spans, (start, self._size)) - 1
        if index >= 0 and stop <= self._spans[index][1]:
            start, stop = self._spans[index]
        stop = min(max(stop, min(start + self._ahead, self._stop)), self._size)
        if len(self._held) == self._held.maxlen:
            self._held.popleft()
        try:
            if len(data := self._file.read_at(stop - start, start)) < stop - start:
                raise OSError("the store sent fewer bytes than were asked for")
        except Exception as error:
            self.failure = error
            raise
        self._held.append((start, data))
        return start, data


class RemoteFile(pa.PythonFile):  # type: ignore[misc]
    """`Ranges` as Arrow's readers need it."""

    def __init__(self, ranges: Ranges, mode: str) -> None:
        self.ranges = ranges
