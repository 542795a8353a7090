"""Finds the data in the user's modules and classes that a job's code reads.

A worker imports those modules afresh, so it would miss whatever the driver has set in them since
its own import, such as `config.LIMIT = args.limit`.
"""

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from raymr.broadcasting import Broadcast
from raymr.modules import is_imported_by_workers, user_file
from raymr.records.pickling import ATOMS
from raymr.runners.variables import codes_in, imported, variables_of

_DATA = (np.ndarray, np.generic, os.PathLike, re.Pattern, range, Enum, Broadcast)
_DESCRIPTORS = (property, classmethod)
_DEEPEST = 8


class Setting(NamedTuple):
    """An attribute of a module or a class, with its value in the driver."""

    owner: ModuleType | type
    name: str
    value: Any


def module_state(roots: Iterable[Any], by_value: set[str | None]) -> list[Setting]:
    """The data that these functions and classes read. Functions of `by_value` carry their own."""
    found: dict[tuple[int, str], Setting] = {}
    seen: dict[tuple[int, bool], Any] = {}
    pending = [(root, False) for root in roots]
    while pending:
        value, imports = pending.pop()
        by_name = isinstance(value, FunctionType) and value.__module__ not in by_value
        if by_name or isinstance(value, type):
            imports = is_imported_by_workers(value.__module__)
        if (id(value), imports) in seen:
            continue
        seen[id(value), imports] = value
        for owner, name, inner in _references(value, imports):
            if owner is not None and not name.startswith("__") and _is_data(inner, _DEEPEST):
                found[id(owner), name] = Setting(owner, name, inner)
            if type(inner) not in ATOMS:
                pending.append((inner, imports))
    return list(found.values())


def _references(value: Any, imports: bool) -> Iterator[tuple[Any, str, Any]]:
    """What a value leads to, each with the module or class in which a worker would look it up."""
    if isinstance(value, FunctionType):
        yield from _read_by(value, imports)
    elif isinstance(value, type):
        if _is_users(value.__module__):
            settable = imports and not issubclass(value, Enum | tuple)
            yield from ((value if settable else None, n, v) for n, v in variables_of(value))
            yield from ((None, "", base) for base in value.__bases__)
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        yield from ((None, "", item) for item in items if callable(item))
    elif not isinstance(value, ModuleType):
        if callable(value) or _is_users(type(value).__module__) or isinstance(value, _DESCRIPTORS):
            yield from ((None, "", inner) for _, inner in variables_of(value))
        yield None, "", type(value)


def _read_by(function: FunctionType, imports: bool) -> Iterator[tuple[Any, str, Any]]:
    space = function.__globals__
    if not _is_users(space.get("__name__")):
        # A library's decorator may hold a function of the user's.
        yield from ((None, "", v) for n, v in variables_of(function) if space.get(n) is not v)
        return
    home, modules = sys.modules.get(space["__name__"]) if imports else None, []
    for name, value in variables_of(function):
        yield (home if space.get(name, space) is value else None), name, value
        modules += [value] if isinstance(value, ModuleType) else []
    modules += filter(
        None, map(sys.modules.get, imported(function.__code__, space.get("__package__")))
    )
    names = dict.fromkeys(name for code in codes_in(function.__code__) for name in code.co_names)
    for module in modules:
        for name in [n for n in names if n in vars(module)] if user_file(module) else ():
            value = vars(module)[name]
            yield (module if is_imported_by_workers(module.__name__) else None), name, value
            modules += [value] if isinstance(value, ModuleType) and value not in modules else []


def _is_users(module: str | None) -> bool:
    return module == "__main__" or user_file(sys.modules.get(module or "")) is not None


def _is_data(value: Any, depth: int) -> bool:
    """Whether a copy of it serves as well. A lock, a connection or a sentinel must stay."""
    if type(value) in ATOMS or isinstance(value, _DATA):
        return True
    if isinstance(value, dict):
        items: Any = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        items = value
    elif isinstance(value, SimpleNamespace | argparse.Namespace):
        items = vars(value).values()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        return False
    flat = ATOMS.issuperset(map(type, items))
    return flat or (depth > 0 and all(_is_data(item, depth - 1) for item in items))
