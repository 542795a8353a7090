"""Finds what a job has replaced in installed modules and their classes, and puts it back."""

import builtins
import ctypes
import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

ABSENT: Any = object()
_CONSTANTS = frozenset({type(None), bool, int, float, str, bytes})
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Patch(NamedTuple):
    """An attribute of a module or a class. A deleted one is ABSENT."""

    owner: Any
    name: str
    value: Any

    def apply(self) -> None:
        if isinstance(self.owner, type):
            with suppress(AttributeError, TypeError):
                if self.value is ABSENT:
                    type.__delattr__(self.owner, self.name)
                else:
                    type.__setattr__(self.owner, self.name, self.value)
        elif self.value is ABSENT:
            _space(self.owner).pop(self.name, None)
        else:
            _space(self.owner)[self.name] = self.value


def _space(owner: Any) -> dict[str, Any]:
    """The dict itself. Asking a lazy module for it would load that module."""
    if issubclass(type(owner), type):
        space: dict[str, Any] = gc.get_referents(type.__dict__["__dict__"].__get__(owner))[0]
        return space
    return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]


def _stamp(space: dict[str, Any]) -> memoryview:
    """A live view of the number that CPython changes with each write to a dict (PEP 509)."""
    return memoryview(ctypes.c_uint64.from_address(id(space) + object.__basicsize__ + 8))


def _has_stamps() -> bool:
    stamp = _stamp(probe := {"name": 0})
    before, probe["name"] = bytes(stamp), 1
    return bytes(stamp) != before


class Installed:
    """The installed modules and their classes, as their imports left them."""

    def __init__(self) -> None:
        self.modules: dict[str, Any] = {}
        self._known: set[int] = set()
        self._owners: list[tuple[Any, dict[str, Any], dict[str, Any]]] = []
        # Comparing every attribute takes tens of milliseconds with pandas loaded.
        self._stamps: list[memoryview] = []
        self._seen, self._stamped = bytearray(), _has_stamps()

    def add(self, modules: dict[str, Any], patches: Iterable[tuple[Patch, Any]] = ()) -> None:
        """Takes in new modules, which may have bound a job's patch with `from ... import`."""
        self.modules |= modules
        originals = {id(p.value): old for p, old in patches if self._is_jobs(p.value)}
        pending = [m for m in modules.values() if issubclass(type(m), ModuleType)]
        for owner in pending:
            if id(owner) in self._known:
                continue
            self._known.add(id(owner))
            before = dict(space := _space(owner))
            bound = {n: originals[id(v)] for n, v in before.items() if id(v) in originals}
            self._owners.append((owner, space, before | bound if bound else before))
            self._stamps.append(stamp := _stamp(space))
            self._seen += bytes(8) if bound else bytes(stamp)
            pending += [
                value
                for value in before.values()
                if issubclass(type(value), type)
                and value.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
            ]

    def patches(self) -> list[tuple[Patch, Any]]:
        """The job's patches, each with what it replaced. Other changes are libraries' own."""
        found: list[tuple[Patch, Any]] = []
        now = b"".join(self._stamps)
        for index in self._written(now):
            owner, space, before = self._owners[index]
            count = len(found)
            for name, old, new in _differences(before, space.copy()):
                if self._is_patch(owner, name, old, new):
                    found.append((Patch(owner, name, new), old))
                else:
                    _put(before, name, new)
            if len(found) == count:
                self._seen[8 * index : 8 * index + 8] = now[8 * index : 8 * index + 8]
        return found

    def accept(self, but: Iterable[tuple[Patch, Any]]) -> None:
        """Takes the present patches as part of the installation, apart from these."""
        jobs = {(id(patch.owner), patch.name) for patch, _ in but}
        if new := [p for p, _ in self.patches() if (id(p.owner), p.name) not in jobs]:
            befores = {id(owner): before for owner, _, before in self._owners}
            for owner, name, value in new:
                _put(befores[id(owner)], name, value)

    def owns(self, value: Any) -> bool:
        """Whether a function, a class or an object's class is from an installed module."""
        named = value if issubclass(type(value), type | FunctionType) else type(value)
        home = str(getattr(named, "__module__", None))
        return home != "__main__" and home in self.modules

    def _is_jobs(self, value: Any) -> bool:
        if type(value) in (classmethod, staticmethod, property):
            value = value.fget if type(value) is property else value.__func__
        return not self.owns(value)

    def _written(self, now: bytes) -> Iterable[int]:
        if not self._stamped:
            return range(len(self._owners))
        changed = np.frombuffer(now, "u8") != np.frombuffer(bytes(self._seen), "u8")
        return list(changed.nonzero()[0])

    def _is_patch(self, owner: Any, name: str, old: Any, new: Any) -> bool:
        if issubclass(type(new), ModuleType):
            return owner is builtins
        if owner is builtins or callable(old) or type(old) in (classmethod, property):
            return True
        if new is not ABSENT and self._is_jobs(new):
            return owner is not sys or name not in ("stdout", "stderr", "last_value")
        # Private data is a library's caches and counters, which must stay consistent.
        constant = type(old) in _CONSTANTS and type(new) in _CONSTANTS and name[:1] != "_"
        home = owner.__module__ if isinstance(owner, type) else _space(owner).get("__name__")
        return constant and str(home).partition(".")[0] not in ("ray", "raymr")


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in before.keys() | now.keys():
        if (old := before.get(name, ABSENT)) is not (new := now.get(name, ABSENT)):
            yield name, old, new


def _put(space: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        space.pop(name, None)
    else:
        space[name] = value
