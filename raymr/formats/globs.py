"""Expands one path, folder or glob, and lists no folder twice."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from raymr.errors import InputError
from raymr.formats.ranges import in_threads
from raymr.formats.stores import is_local

_MARKER = "_PUBLISHING"
"""What `publishing` writes, which cannot be imported here: it needs the readers."""


class Tree:
    """The folders of a file system, as far as they have been listed."""

    def __init__(self, store: FileSystem) -> None:
        self._store, self._is_local = store, is_local(store)
        self._children: dict[str, list[FileInfo]] = {}

    def matches(self, path: str, shown: str) -> list[FileInfo]:
        """The files and folders that a path names, of which there must be some."""
        if not (matches := self._match(path)):
            problem = "matches no file" if glob.has_magic(shown) else "does not exist"
            raise InputError(f"{shown} {problem}. Check the path.")
        if any(info.type not in (FileType.File, FileType.Directory) for info in matches):
            raise InputError(f"{shown} is a pipe or a device. Save it to a file first.")
        return matches

    def check(self, path: str, shown: str) -> None:
        """Raises the errors that show without a walk of the folders."""
        for info in self.matches(path, shown):
            if info.type == FileType.Directory and isinstance(self._store, LocalFileSystem):
                for name in os.listdir(info.path):
                    name.encode()

    def files(self, path: str, shown: str) -> list[FileInfo]:
        """The files that a path names, and those in the folders that it names."""
        return [info for info in self._below(self.matches(path, shown)) if info.is_file]

    def _match(self, path: str) -> list[FileInfo]:
        # A name that exists is taken as it is, even with [ or * in it.
        info = self._store.get_file_info(path)
        if info.type != FileType.NotFound or not glob.has_magic(path):
            return [info] if info.type != FileType.NotFound else []
        parent, slash, name = path.rpartition("/")
        folders = [f for f in self._match(parent or slash) if f.type == FileType.Directory]
        if name == "**":
            return self._below(folders)
        unlisted = [f.path for f in folders if f.path not in self._children]
        if not self._is_local and unlisted and not glob.has_magic(name):
            infos = in_threads(self._store.get_file_info, [f"{f.path}/{name}" for f in folders])
            return [info for info in infos if info.type != FileType.NotFound]
        if not self._is_local:
            in_threads(self._list, unlisted)
        return [
            child
            for folder in folders
            for child in self._settled(folder.path)
            if child.base_name == name
            or (fnmatchcase(child.base_name, name) and (name[0] in "._" or _is_data(child)))
        ]

    def _list(self, folder: str) -> list[FileInfo]:
        if folder not in self._children:
            self._children[folder] = self._store.get_file_info(FileSelector(folder))
        return self._children[folder]

    def _settled(self, folder: str) -> list[FileInfo]:
        """What a folder holds, unless that may be half of an output, or parts of two."""
        children = self._list(folder)
        if not self._is_local and any(child.base_name == _MARKER for child in children):
            raise InputError(
                f"{folder} holds {_MARKER}: a job is publishing there, or stopped while it was. "
                "Wait for that job, or run it again."
            )
        return children

    def _below(self, tops: list[FileInfo]) -> list[FileInfo]:
        if not self._is_local:
            folders = [f.path for f in tops if f.type == FileType.Directory]
            in_threads(self._list_deeply, [f for f in folders if f not in self._children])
        return [found for top in tops for found in self._walk(top)]

    def _list_deeply(self, folder: str) -> None:
        """A store gives all the keys below a prefix in one paged listing."""
        children: dict[str, list[FileInfo]] = {folder: []}
        for info in self._store.get_file_info(FileSelector(folder, recursive=True)):
            parent = info.path.rstrip("/").rpartition("/")[0]
            if info.path.rstrip("/") != folder.rstrip("/"):
                children.setdefault(parent or folder, []).append(info)
            if info.type == FileType.Directory:
                children.setdefault(info.path, [])
        self._children.update(children)

    def _walk(self, info: FileInfo, above: tuple[str, ...] = ()) -> Iterator[FileInfo]:
        if info.type != FileType.Directory:
            yield info
            return
        has_links = isinstance(self._store, LocalFileSystem)
        real = os.path.realpath(info.path) if has_links else info.path
        if real not in above:  # A link to a folder above would give each file again and again.
            yield info
            for child in filter(_is_data, self._settled(info.path)):
                yield from self._walk(child, (*above, real))


def _is_data(info: FileInfo) -> bool:
    return not info.base_name.startswith((".", "_"))
