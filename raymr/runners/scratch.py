"""Private scratch folders. A lock shows that one is in use, and goes when its process does."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from raymr.errors import UsageError

PREFIX = "raymr-"
RECLAIM_AFTER = 7 * 24 * 3600
"""Seconds after which scratch that no process holds is removed."""


class Scratch:
    """A folder that this process holds. It goes when closed, collected or at exit, unless kept."""

    def __init__(self, path: str) -> None:
        self.path = path
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            pass  # NFS cannot lock a folder.
        self._descriptor = descriptor
        self._finalizer = weakref.finalize(self, _remove, path, descriptor, os.getpid())

    @classmethod
    def create(cls, root: str, name: str) -> "Scratch":
        """A new folder under `root`."""
        path = os.path.join(root, PREFIX + name)
        try:
            os.makedirs(root, exist_ok=True)
            _reclaim(root)
            os.mkdir(path, 0o700)
            scratch = cls(path)
            open(os.path.join(path, _MARK), "x").close()
            return scratch
        except OSError as error:
            problem = f"Cannot make a scratch folder in {root}: {error.strerror}."
            raise UsageError(f"{problem} Name another with scratch=.") from None

    def link(self, folder: str) -> None:
        """Makes another folder go when this one does."""
        with suppress(FileExistsError):
            os.symlink(folder, os.path.join(self.path, "linked"))

    def keep_only(self, paths: Iterable[str]) -> None:
        """Removes all files in it but these."""
        wanted = {_MARK, *map(os.path.basename, paths)}
        for name in set(os.listdir(self.path)) - wanted:
            path = os.path.join(self.path, name)
            with suppress(OSError):
                shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)

    def close(self) -> None:
        """Removes it."""
        self._finalizer()

    def keep(self) -> None:
        """Lets go of it, and leaves it on disk."""
        if self._finalizer.detach():
            os.close(self._descriptor)


def root_for(scratch: str | None) -> str:
    """The folder that scratch folders go in."""
    if scratch is not None and "://" in scratch.removeprefix("file://"):
        raise UsageError(
            f"scratch takes a folder on a file system, not a {scratch.split(':')[0]} URI."
        )
    given = (scratch or tempfile.gettempdir()).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(given))


def abandoned(root: str, start: str = "", older_than: float = 0) -> Iterator[Scratch]:
    """This user's scratch folders that no process holds, newest first. Keep or close each."""
    found = []
    with suppress(OSError), os.scandir(root) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(PREFIX + start)):
            with suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                ours = info.st_uid == os.getuid() and stat.S_IMODE(info.st_mode) & 0o777 == 0o700
                marked = os.path.exists(os.path.join(entry.path, _MARK))
                if ours and marked and time.time() - info.st_mtime >= older_than:
                    found.append((info.st_mtime, entry.path))
    for _, path in sorted(found, reverse=True):
        with suppress(OSError):
            yield Scratch(path)


_MARK = ".raymr-scratch"
"""Only a folder with this file in it is ever reclaimed, whatever its name."""


@cache
def _reclaim(root: str) -> None:
    for scratch in abandoned(root, older_than=RECLAIM_AFTER):
        scratch.close()


def remove_linked(path: str) -> None:
    """Removes the folder that is linked to a scratch folder."""
    with suppress(OSError):
        shutil.rmtree(os.readlink(os.path.join(path, "linked")), ignore_errors=True)


def _remove(path: str, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked child exits without taking its parent's files along.
        remove_linked(path)
        shutil.rmtree(path, ignore_errors=True)
    os.close(descriptor)
