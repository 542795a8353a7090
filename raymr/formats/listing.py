"""Finds the files that paths, folders, globs and URIs name, and opens them unchanged."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem

from raymr.errors import InputError, StoreError, UsageError, describe, show
from raymr.formats.globs import Tree
from raymr.formats.ranges import Ranges, RemoteFile
from raymr.formats.source import Source
from raymr.formats.stores import URI, Stores, is_local
from raymr.storage import mounts

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]

FILE_OVERHEAD = 4096
"""What opening a file costs, in bytes read, so that many small files are spread evenly."""
_listed: ContextVar["dict[Listing, list[InputFile]] | None"] = ContextVar("listed", default=None)


@contextmanager
def listed_once() -> Iterator[None]:
    """Within this, each source is listed once, so all that plans a job sees the same files."""
    outer = _listed.get()
    token = _listed.set({} if outer is None else outer)
    try:
        yield
    finally:
        _listed.reset(token)


@dataclass(frozen=True)
class InputFile:
    """One file, as it was when the job was planned."""

    name: str
    """As the user would write it."""
    path: str
    size: int
    modified: int | None
    store: int = field(repr=False)
    """Which of its listing's file systems has it. They may hold credentials, so it does not."""


class Listing:
    """The files that some paths name."""

    def __init__(self, paths: Paths, filesystem: FileSystem | None = None) -> None:
        single = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
        given: list[Any] = [paths] if single else list(paths)  # type: ignore[arg-type]
        for path in given:
            if not isinstance(path, str | os.PathLike) or not os.fspath(path):
                raise UsageError(f"A path, folder, glob or URI is needed, not {describe(path)}.")
        if not given:
            raise InputError("The list of input paths is empty.")
        if not isinstance(filesystem, FileSystem | None):
            raise UsageError(f"filesystem= takes a pyarrow.fs one, not {describe(filesystem)}.")
        self.stores = Stores()
        self._patterns = [self._resolve(os.fspath(path), filesystem) for path in given]
        for shown, store, path in self._patterns:
            with _listing(shown):
                Tree(self.stores[store]).check(path, shown)

    def files(self) -> list[InputFile]:
        """The files by name, each once: as they are now, or as `listed_once` first saw them."""
        if (listed := _listed.get()) is None:
            return self._list()
        if self not in listed:
            listed[self] = self._list()
        return listed[self]

    def _list(self) -> list[InputFile]:
        found: dict[tuple[int, str], InputFile] = {}
        trees = [Tree(store) for store in self.stores]
        for shown, store, path in self._patterns:
            local = is_local(self.stores[store])
            with _listing(shown):
                for info in trees[store].files(path, shown):
                    name = _display(shown, path, own := info.path)
                    file = InputFile(name, own, info.size, _modified(info, local), store)
                    found.setdefault((store, own), file)
        return sorted(found.values(), key=lambda file: file.name)

    def local_paths(self) -> list[str]:
        """The paths of the files that are on this machine."""
        here = [isinstance(store, LocalFileSystem) for store in self.stores]
        return [file.path for file in self.files() if here[file.store]] if any(here) else []

    def _resolve(self, given: str, store: FileSystem | None) -> tuple[str, int, str]:
        shown = path = given
        if store is None and URI.match(given):
            shown, store, path = self.stores.open(given)
        elif URI.match(given) and store is not None and store.type_name == "s3":
            raise UsageError("With filesystem=, give a path such as bucket/key, not a URI.")
        elif store is None or isinstance(store, LocalFileSystem):
            shown = os.path.expanduser(given)
            # Not abspath: it would take "link/.." for the folder that holds the link.
            head, parent, tail = os.path.join(os.getcwd(), shown).rpartition("/../")
            path = os.path.join(os.path.realpath(head + parent), tail) if parent else tail
            store, path = LocalFileSystem(), os.path.normpath(path)
        if store not in self.stores:
            self.stores.append(store)
        return shown, self.stores.index(store), path.rstrip("/") or "/"


class FileSource(Source):
    """A source that reads files."""

    def __init__(self, listing: Listing, options: object) -> None:
        """The repr of `options` stands for all that decides how the files are read."""
        self._listing, self._options = listing, options

    def files(self) -> list[str]:
        return self._listing.local_paths()

    def uris(self) -> list[str]:
        return list(map(mounts.mount, self._listing.stores.uris))

    def identity(self) -> dict[str, str]:
        files = {f"the file {file.name}": repr(file) for file in self._listing.files()}
        return files | {"how it is read": repr((type(self).__name__, self._options))}


@contextmanager
def opened(
    stores: list[FileSystem], file: InputFile, ahead: int = 0, stop: int | None = None
) -> Iterator[pa.NativeFile]:
    """Opens a file, and makes sure that what is read is the file that was planned for.

    An object store is asked for `ahead` bytes at a time, up to `stop`.
    """
    store, ranges = stores[file.store], None
    try:
        with store.open_input_file(file.path) as stream:
            if not is_local(store):
                ranges = Ranges(stream, ahead, file.size if stop is None else stop)
            with stream if ranges is None else RemoteFile(ranges, "r") as readable:
                yield readable
    except (OSError, EOFError, pa.ArrowException) as error:
        _check_unchanged(store, file)
        if ranges is None:
            raise _unreadable(file, error, not is_local(store)) from None
        raise _unreadable(file, ranges.failure or error, ranges.failure is not None) from None
    _check_unchanged(store, file)


def _unreadable(file: InputFile, error: Exception, from_store: bool) -> Exception:
    errno = getattr(error, "errno", None)
    reason = os.strerror(errno) if errno else str(error).partition("\n")[0]
    denied = isinstance(error, PermissionError) or "ACCESS_DENIED" in reason
    kind = StoreError if from_store and not denied else InputError
    return kind(f"Cannot read {file.name}: {reason}")


def _check_unchanged(store: FileSystem, file: InputFile) -> None:
    local = is_local(store)
    try:
        info = store.get_file_info(file.path)
    except OSError as error:
        raise _unreadable(file, error, not local) from None
    if (info.size, _modified(info, local)) != (file.size, file.modified):
        problem = "was removed" if info.type == FileType.NotFound else "changed"
        raise InputError(f"{file.name} {problem} while the job ran. Run it on a file at rest.")


def _modified(info: FileInfo, local: bool) -> int | None:
    """A store's listing may have milliseconds, where an HTTP header has whole seconds."""
    time: int | None = info.mtime_ns
    return time if local or time is None else time - time % 10**9


@contextmanager
def _listing(shown: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot list {shown}: {error}") from None
    except UnicodeError as error:
        name = show(getattr(error, "object", shown))
        raise InputError(f"The file name {name} is not UTF-8. Rename the file.") from None


def _display(shown: str, pattern: str, path: str) -> str:
    """The path of a match, starting as the user wrote the pattern."""
    if path == pattern:
        return shown
    shown, pattern = shown.rstrip("/") + "/", pattern.rstrip("/") + "/"
    while not path.startswith(pattern):
        shown, pattern = (p[: p.rfind("/", 0, -1) + 1] for p in (shown, pattern))
    return shown + path[len(pattern) :]
