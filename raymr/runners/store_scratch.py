"""Scratch folders in an object store. It has no locks, so only age shows that one is unused."""

import atexit
import os
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from raymr.errors import UsageError
from raymr.runners import scratch
from raymr.runners.scratch import LOCK, PREFIX, Scratch
from raymr.storage import files


class StoreScratch:
    """A folder in a store. It goes when closed, collected or at exit, unless kept."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._local: Scratch | None = None
        self._finalizer = weakref.finalize(self, _remove, path, os.getpid())
        _closed_at_exit().add(self)

    @property
    def local(self) -> Scratch:
        """The folder on this machine that goes with it. Raises BlockingIOError if it is held."""
        if self._local is None:
            name = os.path.basename(self.path)
            self._local = Scratch.at(os.path.join(scratch.root_for(None), name))
        return self._local

    def contents(self) -> list[str]:
        """The paths of what has been put in it."""
        return scratch.contents(self.path)

    def keep_only(self, paths: Iterable[str]) -> None:
        """Removes all in it but these."""
        with suppress(OSError):
            for path in set(self.contents()) - set(paths):
                files.remove_folder(path) if files.size_of(path) is None else files.remove(path)
        self.local.keep_only(paths)

    def close(self) -> None:
        """Removes it."""
        self._finalizer()
        self.keep()

    def keep(self) -> None:
        """Lets go of it, and leaves it in the store."""
        self._finalizer.detach()
        if self._local is not None:
            self._local.close()


AnyScratch = Scratch | StoreScratch


def hold(path: str) -> AnyScratch:
    """A folder of a job's own, made if it is not there. Raises OSError if it cannot be."""
    if not files.is_remote(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return Scratch(path)
    files.write(f"{path}/{LOCK}", b"")
    return StoreScratch(path)


def create(root: str, name: str) -> AnyScratch:
    """A new scratch folder under `root`, wherever that is."""
    if not files.is_remote(root):
        return Scratch.create(root, name)
    try:
        made = hold(f"{root}/{PREFIX}{name}")
    except OSError as error:
        problem = f"Cannot make a scratch folder in {root}: {files.reason(error)}."
        raise UsageError(f"{problem} Name another with scratch=.") from None
    _reclaim(root)
    return made


def abandoned(root: str, start: str, older_than: float = 0) -> Iterator[AnyScratch]:
    """The folders that no process is known to hold, newest first. Keep or close each."""
    if not files.is_remote(root):
        yield from scratch.abandoned(root, start, older_than)
        return
    found = []
    for name in files.names_starting(root, start):
        made = files.modified(f"{root}/{name}/{LOCK}")
        if made is not None and (not older_than or _is_idle(f"{root}/{name}", made, older_than)):
            found.append((made, f"{root}/{name}"))
    for _, path in sorted(found, reverse=True):
        yield StoreScratch(path)


def _is_idle(folder: str, made: float, seconds: float) -> bool:
    since = time.time() - seconds
    return made <= since and all(
        info.mtime_ns / 1e9 <= since for _, info in files.files_below(folder)
    )


@cache
def _reclaim(root: str) -> None:
    with suppress(OSError):
        for folder in abandoned(root, PREFIX, scratch.RECLAIM_AFTER):
            folder.close()


@cache
def _closed_at_exit() -> "weakref.WeakSet[StoreScratch]":
    """Arrow shuts S3 down at exit, perhaps before finalizers run. A later hook runs earlier."""
    held: weakref.WeakSet[StoreScratch] = weakref.WeakSet()

    @atexit.register
    def close_all() -> None:
        for folder in list(held):
            folder.close()

    return held


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        files.remove_folder(path)
