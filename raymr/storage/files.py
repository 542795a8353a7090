"""Reads, writes, lists and removes files, wherever they are. Each call raises only OSError.

Arrow is imported only for an object store, since the coordinator has no other use for it.
"""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

from raymr.storage import mounts
from raymr.storage.nodes import SCHEME, Unreachable, node_of, whereabouts

_FLAT_STORES = ("s3", "gcs")
"""They have no folders to make."""


def is_remote(path: str) -> bool:
    """Whether a path is in a store that pyarrow.fs reaches, and not on a node's file system."""
    return not path.startswith(("/", SCHEME)) and "://" in path


def local(path: str) -> str:
    """The path on this node of a file that is here."""
    return node_of(path)[1]


def is_near(path: str) -> bool:
    """Whether a file is read from this node's own file system."""
    node, inner = node_of(path)
    if node is not None:
        return node == whereabouts.here
    away = whereabouts.home not in ("", whereabouts.here)
    return not is_remote(path) and (not away or os.path.isdir(os.path.dirname(inner)))


def read_ranges(path: str, ranges: Sequence[tuple[int, int]]) -> Sequence[Any]:
    """Some ranges of a file that is not near, each an offset and a size. One may come up short."""
    if is_remote(path):
        with open_input(path) as stream:
            return [stream.read_at(size, offset) for offset, size in ranges]
    node, inner = node_of(path)
    if whereabouts.fetch is None:
        raise Unreachable(node or whereabouts.home)
    return whereabouts.fetch(node or whereabouts.home, inner, ranges)


def open_input(path: str) -> Any:
    """A file here or in a store, as an Arrow file."""
    import pyarrow as pa

    if not is_remote(path):
        return pa.OSFile(local(path))
    store, inner = mounts.resolve(path)
    return store.open_input_file(inner)


def open_output(path: str) -> BinaryIO:
    """A new file. In an object store it appears when closed, with all that was written by then."""
    if not is_remote(path):
        return open(local(path), "wb", buffering=1 << 16)
    store, inner = mounts.resolve(path)
    if store.type_name not in _FLAT_STORES:
        store.create_dir(inner.rpartition("/")[0])
    return cast(BinaryIO, store.open_output_stream(inner, compression=None))


def read(path: str) -> bytes:
    """All of a small file that is here or in a store."""
    with open_input(path) if is_remote(path) else io.FileIO(local(path)) as file:
        return cast(bytes, file.read())


def write(path: str, data: Any) -> None:
    """Writes a whole file."""
    with open_output(path) as file:
        file.write(data)


def size_of(path: str) -> int | None:
    """The size of a file that is here or in a store, or None if there is none."""
    if is_remote(path):
        store, inner = mounts.resolve(path)
        return cast(int | None, store.get_file_info(inner).size)
    try:
        return os.path.getsize(local(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_in(folder: str) -> list[str]:
    """The names in a folder. One that is not there has none."""
    if is_remote(folder):
        return [info.base_name for info in listed(folder, recursive=False)]
    try:
        return os.listdir(local(folder))
    except FileNotFoundError:
        return []


def listed(folder: str, recursive: bool) -> list[Any]:
    """The `FileInfo` of all in a store's folder. Arrow follows the listing over its pages."""
    from pyarrow.fs import FileSelector

    store, inner = mounts.resolve(folder)
    return cast(list[Any], store.get_file_info(FileSelector(inner, True, recursive)))


def files_below(folder: str) -> Iterator[tuple[str, Any]]:
    """Each file at any depth in a store's folder: its path from there, and its `FileInfo`."""
    start = len(mounts.resolve(folder)[1]) + 1
    return ((info.path[start:], info) for info in listed(folder, recursive=True) if info.is_file)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            store, inner = mounts.resolve(path)
            store.delete_file(inner)
        else:
            os.remove(local(path))


def remove_folder(folder: str) -> None:
    """Removes a folder and all in it, as far as it can."""
    if not is_remote(folder):
        shutil.rmtree(local(folder), ignore_errors=True)
        return
    with contextlib.suppress(OSError):
        store, inner = mounts.resolve(folder)
        store.delete_dir(inner)
