"""Sends the user's own modules with a job, and imports them on workers that lack those files."""

import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from raymr.modules import find_file, is_imported_by_workers, own_file, user_modules
from raymr.runners.variables import imported, variables_of


class SourceFile(NamedTuple):
    """A module as it was when its job was submitted."""

    path: str
    text: bytes


def sources_for(code: Iterable[Any]) -> dict[str, SourceFile]:
    """The user's modules that are loaded, and those that they or this code may import later."""
    pending = [(n, path) for n, path in user_modules().items() if is_imported_by_workers(n)]
    parts = [inner for part in code for inner in (part, *(v for _, v in variables_of(part)))]
    names = [
        name
        for part in parts
        if isinstance(part, FunctionType)
        for name in imported(part.__code__, part.__globals__.get("__package__"))
    ]
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if (path := own_file("__main__", script)) is not None:
        names += _read("__main__", path, _version(path))[1]
    found: dict[str, SourceFile] = {}
    seen = {name for name, _ in pending}
    while pending or names:
        for name in set(names) - seen:
            seen.add(name)
            if name.partition(".")[0] not in sys.stdlib_module_names and _may_be_own(name):
                pending += [(name, own)] if (own := own_file(name, find_file(name))) else []
        names = []
        for name, path in pending:
            text, imports = _read(name, path, _version(path))
            found |= {} if text is None else {name: SourceFile(path, text)}
            names += imports
        pending = []
    return found


def _may_be_own(name: str) -> bool:
    top = sys.modules.get(name.partition(".")[0])
    path = getattr(top, "__file__", None)
    return path is None or own_file(name, path) is not None


def _version(path: str) -> object:
    with suppress(OSError):
        return (stat := os.stat(path)).st_mtime_ns, stat.st_ctime_ns, stat.st_size
    return None


@lru_cache(maxsize=4096)
def _read(name: str, path: str, version: object) -> tuple[bytes | None, tuple[str, ...]]:
    try:
        with open(path, "rb") as file:
            text = file.read()
    except OSError:
        return None, ()
    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):
        return text, imported(compile(text, path, "exec", dont_inherit=True), package)
    return text, ()


class Importer(importlib.abc.MetaPathFinder):
    """Imports the current job's modules from what it sent, whatever is on this disk."""

    def __init__(self) -> None:
        self.sources: Mapping[str, SourceFile] = {}
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if (source := self.sources.get(name)) is not None:
            spec = importlib.machinery.ModuleSpec(name, _Loader(source), origin=source.path)
            spec.has_location = True
            if source.path.endswith("__init__.py"):
                spec.submodule_search_locations = [os.path.dirname(source.path)]
            return spec
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
        found = importlib.machinery.PathFinder.find_spec(name, path)
        if found is None and any(other.startswith(f"{name}.") for other in self.sources):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        if found is not None and (file := own_file(name, found.origin)):
            found.loader = _Uncached(name, file)
            return found
        return None


class _Uncached(importlib.machinery.SourceFileLoader):
    """Cached bytecode misses an edit that keeps the file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Loader(importlib.abc.SourceLoader):
    def __init__(self, source: SourceFile) -> None:
        self._source = source

    def get_filename(self, fullname: str) -> str:
        return self._source.path

    def get_data(self, path: str) -> bytes:
        if path == self._source.path:
            return self._source.text
        with open(path, "rb") as file:
            return file.read()

    def get_resource_reader(self, name: str) -> Any:
        return importlib.machinery.SourceFileLoader(name, self._source.path).get_resource_reader(
            name
        )
