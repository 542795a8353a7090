"""The documents to index, and how they are found below some paths."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xxhash import xxh3_128

import raymr

LARGEST = 1 << 29


@dataclass(frozen=True)
class Document:
    """A file to index."""

    name: str
    path: str
    """Where its bytes are now."""
    origin: str
    """The real path of the user's file, by which it is known again. An upload has none."""
    stamp: str
    """Changes whenever the file does. An upload has none."""
    size: int

    def digest(self) -> str:
        """Of its bytes."""
        digest = xxh3_128()
        with open(self.path, "rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
        return digest.hexdigest()


def find(paths: Iterable[str], index: str | None = None) -> tuple[list[Document], dict[str, str]]:
    """The files at and below some paths, each once; and those left out, with why.

    In a folder, names that start with a dot are passed over, as is the index itself.
    """
    found: dict[str, Document] = {}
    problems: dict[str, str] = {}
    own = index and os.path.realpath(index)
    for given in paths:
        if not os.path.exists(given):
            raise raymr.InputError(f"{given} does not exist. Check the path.")
        for name, real in _walk(os.path.normpath(given), os.path.realpath(given), own, problems):
            try:
                (name + real).encode()
                info = os.stat(real)
            except UnicodeError:
                problems[ascii(name)[1:-1]] = "its name is not UTF-8"
            except OSError as error:
                problems[name] = str(error.strerror)
            else:
                stamp = f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
                if problem := _problem(real, info.st_size):
                    problems[name] = problem
                else:
                    found.setdefault(real, Document(name, real, real, stamp, info.st_size))
    return list(found.values()), problems


def _problem(path: str, size: int) -> str | None:
    if not os.path.isfile(path):
        return "it is a pipe or a device"
    if size > LARGEST:
        return f"it is over the limit of {LARGEST >> 20} MiB"
    return None if os.access(path, os.R_OK) else "it cannot be read"


def _walk(
    name: str, real: str, index: str | None, problems: dict[str, str]
) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(real):
        yield name, real
        return
    try:
        # Links come last, so that a file which has one is known by its own name.
        entries = sorted(os.scandir(real), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        entries, problems[name] = [], str(error.strerror)
    for entry in entries if real != index else ():
        inner = entry.name if name == "." else os.path.join(name, entry.name)
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(inner, entry.path, index, problems)
        elif not entry.is_dir():
            yield inner, os.path.realpath(entry.path) if entry.is_symlink() else entry.path
