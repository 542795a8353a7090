"""Finds the files that paths, folders, globs and URIs name, and opens them unchanged."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from raymr.errors import InputError, UsageError, describe, show
from raymr.formats.source import Source

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]

FILE_OVERHEAD = 4096
"""What opening a file costs, in bytes read, so that many small files are spread evenly."""
_URI = re.compile(r"([a-z][a-z0-9+]+://)([^/@]*@)?", re.IGNORECASE)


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
        self.stores: list[FileSystem] = []
        self._patterns = [self._resolve(os.fspath(path), filesystem) for path in given]
        self.files()

    def files(self) -> list[InputFile]:
        """The files as they are now, by name, each once."""
        found: dict[tuple[int, str], InputFile] = {}
        for shown, store, path in self._patterns:
            try:
                infos = list(_expand(self.stores[store], path, shown))
            except OSError as error:
                raise InputError(f"Cannot list {shown}: {error}") from None
            except UnicodeError as error:
                name = show(getattr(error, "object", shown))
                raise InputError(f"The file name {name} is not UTF-8. Rename the file.") from None
            for info in infos:
                name = _display(shown, path, info.path)
                file = InputFile(name, info.path, info.size, info.mtime_ns, store)
                found.setdefault((store, info.path), file)
        return sorted(found.values(), key=lambda file: file.name)

    def local_paths(self) -> list[str]:
        """The paths of the files that are on this machine."""
        return [f.path for f in self.files() if isinstance(self.stores[f.store], LocalFileSystem)]

    def _resolve(self, given: str, store: FileSystem | None) -> tuple[str, int, str]:
        shown = path = given
        if store is None and _URI.match(given):
            shown = _URI.sub(r"\1", given, count=1).split("?")[0]
            try:
                store, path = FileSystem.from_uri(given)
            except (pa.ArrowException, OSError) as error:
                reason = str(error).replace(given, shown)
                raise InputError(f"Cannot open {shown}: {reason}") from None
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

    def identity(self) -> dict[str, str]:
        files = {f"the file {file.name}": repr(file) for file in self._listing.files()}
        return files | {"how it is read": repr((type(self).__name__, self._options))}


@contextmanager
def opened(stores: list[FileSystem], file: InputFile) -> Iterator[pa.NativeFile]:
    """Opens a file, and makes sure that what is read is the file that was planned for."""
    store = stores[file.store]
    try:
        with store.open_input_file(file.path) as stream:
            yield stream
    except (OSError, EOFError, pa.ArrowException) as error:
        _check_unchanged(store, file)
        errno = getattr(error, "errno", None)
        reason = os.strerror(errno) if errno else str(error).splitlines()[0]
        raise InputError(f"Cannot read {file.name}: {reason}") from None
    _check_unchanged(store, file)


def _check_unchanged(store: FileSystem, file: InputFile) -> None:
    info = store.get_file_info(file.path)
    if (info.size, info.mtime_ns) != (file.size, file.modified):
        problem = "was removed" if info.type == FileType.NotFound else "changed"
        raise InputError(f"{file.name} {problem} while the job ran. Run it on a file at rest.")


def _expand(store: FileSystem, path: str, shown: str) -> Iterator[FileInfo]:
    # A name that exists is taken as it is, even with [ or * in it.
    matches = _match(store, path)
    if not matches:
        problem = "matches no file" if glob.has_magic(shown) else "does not exist"
        raise InputError(f"{shown} {problem}. Check the path.")
    for info in matches:
        if info.type not in (FileType.File, FileType.Directory):
            raise InputError(f"{shown} is a pipe or a device. Save it to a file first.")
        yield from (found for found in _walk(store, info) if found.is_file)


def _match(store: FileSystem, path: str) -> list[FileInfo]:
    info = store.get_file_info(path)
    if info.type != FileType.NotFound or not glob.has_magic(path):
        return [info] if info.type != FileType.NotFound else []
    parent, slash, name = path.rpartition("/")
    folders = [f for f in _match(store, parent or slash) if f.type == FileType.Directory]
    if name == "**":
        return [found for folder in folders for found in _walk(store, folder)]
    return [
        child
        for folder in folders
        for child in store.get_file_info(FileSelector(folder.path))
        if child.base_name == name
        or (fnmatchcase(child.base_name, name) and (name[0] in "._" or _is_data(child)))
    ]


def _walk(store: FileSystem, info: FileInfo, above: tuple[str, ...] = ()) -> Iterator[FileInfo]:
    if info.type != FileType.Directory:
        yield info
        return
    real = os.path.realpath(info.path) if isinstance(store, LocalFileSystem) else info.path
    if real not in above:  # A link to a folder above would give each file again and again.
        yield info
        for child in filter(_is_data, store.get_file_info(FileSelector(info.path))):
            yield from _walk(store, child, (*above, real))


def _is_data(info: FileInfo) -> bool:
    return not info.base_name.startswith((".", "_"))


def _display(shown: str, pattern: str, path: str) -> str:
    """The path of a match, starting as the user wrote the pattern."""
    if path == pattern:
        return shown
    shown, pattern = shown.rstrip("/") + "/", pattern.rstrip("/") + "/"
    while not path.startswith(pattern):
        shown, pattern = (p[: p.rfind("/", 0, -1) + 1] for p in (shown, pattern))
    return shown + path[len(pattern) :]
