"""Finds the user's code in a job, and what that code refers to."""

import dis
import functools
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

from raymr.job import Batched, Job, each
from raymr.modules import CACHED_FUNCTION


def code_of(job: Job) -> Iterator[tuple[str, Any]]:
    """The user's functions and classes in a job, each with its role."""
    for role in ("mapper", "combiner", "reducer", "partitioner"):
        for code in each(getattr(job, role)):
            code = code.function if isinstance(code, Batched) else code
            if callable(code):
                yield role, code


def variables_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What a function, class or object refers to by name."""
    if isinstance(value, FunctionType):
        used = (name for code in codes_in(value.__code__) for name in _global_names(code))
        yield from (
            (n, value.__globals__[n]) for n in dict.fromkeys(used) if n in value.__globals__
        )
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            with suppress(ValueError):
                yield name, cell.cell_contents
        arguments = value.__code__.co_varnames[: value.__code__.co_argcount]
        yield from zip(reversed(arguments), reversed(value.__defaults__ or ()))
        yield from (value.__kwdefaults__ or {}).items()
    elif isinstance(value, functools.partial):
        yield from [("func", value.func), ("args", value.args), *value.keywords.items()]
    elif isinstance(value, MethodType):
        yield from [("self", value.__self__), (value.__name__, value.__func__)]
    elif isinstance(value, property):
        yield from [("getter", value.fget), ("setter", value.fset)]
    elif isinstance(value, functools.cached_property):
        yield "function", value.func
    elif isinstance(value, staticmethod | classmethod | CACHED_FUNCTION):
        yield value.__wrapped__.__name__, value.__wrapped__
    elif hasattr(value, "__dict__"):
        yield from (
            (n, v)
            for n, v in vars(value).items()
            if n not in ("__dict__", "__weakref__", "_abc_impl")
        )


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """A code object and those nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    steps = dis.get_instructions(code)
    return [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]


@functools.lru_cache(maxsize=1024)
def imported(code: CodeType, package: str | None) -> tuple[str, ...]:
    """Every module that some code may import, in a function too."""
    return tuple(
        dict.fromkeys(n for inner in codes_in(code) for n in _import_names(inner, package))
    )


def _import_names(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:]):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                parts = importlib.util.resolve_name(
                    "." * level.argval + step.argval, package
                ).split(".")
                yield from (".".join(parts[:n]) for n in range(1, len(parts) + 1))
                yield from (".".join([*parts, member]) for member in members.argval or ())
