"""The memory of a process and its descendants, read cheaply enough to do while a job is timed."""

import time
from contextlib import suppress

import psutil

SECONDS_BETWEEN_SAMPLES = 0.1
_SECONDS_BETWEEN_LISTINGS = 1.0


class PeakMemory:
    """The most that any sample saw: each process's own resident pages, and the shared ones once.

    PSS would be exact, but reading it walks every page and holds up the process that is read.
    """

    def __init__(self, pid: int) -> None:
        self.bytes = 0
        self._root = psutil.Process(pid)
        self._tree: list[psutil.Process] = []
        self._listed = -_SECONDS_BETWEEN_LISTINGS

    def reset(self) -> None:
        self.bytes = 0
        self._list()

    def sample(self) -> None:
        if time.monotonic() - self._listed >= _SECONDS_BETWEEN_LISTINGS:
            self._list()
        own = most_shared = 0
        for process in self._tree:
            with suppress(psutil.Error):
                used = process.memory_info()
                shared = getattr(used, "shared", 0)
                own += used.rss - shared
                most_shared = max(most_shared, shared)
        self.bytes = max(self.bytes, own + most_shared)

    def _list(self) -> None:
        self._listed = time.monotonic()
        with suppress(psutil.Error):
            self._tree = [self._root, *self._root.children(recursive=True)]
