"""The files and archives that travel with a command, and the private folder that shows them."""

import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from raymr.broadcasting import broadcast
from raymr.errors import InputError, UsageError
from raymr.shuffle.segments import writing
from raymr.storage import files, mounts

_LARGEST = 2 << 30


class Shipped:
    """Their contents as they were at the start, which each node unpacks once."""

    def __init__(self, plain: Iterable[str], archives: Iterable[str] = ()) -> None:
        """Each is a path or a URI, with `#name` if the command knows it by another name."""
        contents: dict[str, tuple[bool, Any]] = {}
        origins: dict[str, str] = {}
        for given, is_archive in [*((p, False) for p in plain), *((a, True) for a in archives)]:
            path, name = _path_and_name(given)
            if origins.setdefault(name, path) != path:
                raise UsageError(f"Two shipped files would be called {name}. Add #name to one.")
            contents[name] = _read(path, is_archive)
        self.names = frozenset(contents)
        self._contents = broadcast(contents) if contents else None

    @contextmanager
    def folder(self, spills: str) -> Iterator[str]:
        """A new folder with a link to each, which goes afterwards."""
        root = files.local(spills)
        with writing(root):
            folder = tempfile.mkdtemp(dir=root, suffix=".command")
        try:
            with writing(folder):
                unpacked = self._unpack(root)
                for name in self.names:
                    os.symlink(os.path.join(unpacked, name), os.path.join(folder, name))
            yield folder
        finally:
            with suppress(OSError):
                _open_up(folder)
            shutil.rmtree(folder, ignore_errors=True)

    def _unpack(self, root: str) -> str:
        if self._contents is None:
            return root
        if not os.path.isdir(target := os.path.join(root, f"{self._contents.digest}.shipped")):
            draft = tempfile.mkdtemp(dir=root)
            for name, (is_archive, data) in self._contents.value.items():
                if is_archive:
                    _extract(name, io.BytesIO(data), os.path.join(draft, name))
                else:
                    data.tofile(os.path.join(draft, name))
            _open_up(draft)
            # Hadoop makes all of them executable, and jobs count on it.
            for folder, _, names in os.walk(draft):
                for path in (os.path.join(folder, name) for name in names):
                    if not os.path.islink(path):
                        os.chmod(path, 0o500)
            with suppress(OSError):  # Another worker was first.
                os.rename(draft, target)
            shutil.rmtree(draft, ignore_errors=True)
        return target


def _open_up(folder: str) -> None:
    """Makes every folder in a tree writable, or it could not be removed."""
    os.chmod(folder, 0o700)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)


def _path_and_name(given: str) -> tuple[str, str]:
    path, _, name = (given, "", "") if os.path.exists(given) else given.partition("#")
    if path.startswith("hdfs:") and not os.environ.get("HADOOP_HOME"):
        raise UsageError(f"{path} is on HDFS, which needs a Hadoop client. Name a local file.")
    local = os.path.abspath(os.path.expanduser(path.removeprefix("file://").removeprefix("file:")))
    path = mounts.mount(path) if mounts.is_uri(path) else local
    name = name or os.path.basename(path)
    if "/" in name or name in ("", ".", ".."):
        raise UsageError(f"A shipped file cannot be called {name!r}.")
    return path, name


def _read(path: str, is_archive: bool) -> tuple[bool, Any]:
    data = io.BytesIO()
    try:
        if os.path.isdir(path):
            with tarfile.open(fileobj=data, mode="w", dereference=True) as archive:
                archive.add(path, ".")
            is_archive = True
        elif (files.size_of(path) or 0) > _LARGEST:
            raise InputError(
                f"{path} is over the limit of {_LARGEST >> 30} GiB for a shipped file."
            )
        else:
            data = io.BytesIO(files.read(path))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot ship {path}: {reason}.") from None
    data.seek(0)
    if is_archive and not (tarfile.is_tarfile(data) or zipfile.is_zipfile(data)):
        raise InputError(f"{path} is not a zip, jar or tar archive.")
    return is_archive, np.frombuffer(data.getvalue(), np.uint8)


def _extract(name: str, data: io.BytesIO, folder: str) -> None:
    os.mkdir(folder)
    try:
        if tarfile.is_tarfile(data):
            with tarfile.open(fileobj=data) as tar:
                tar.extractall(folder, filter="tar")
        else:
            with zipfile.ZipFile(data) as archive:
                archive.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"Cannot unpack the archive {name}: {error}.") from None
