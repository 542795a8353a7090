"""Finds the app that a command names, and makes flags of its parameters."""

import argparse
import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from raymr.errors import Error, UsageError, choices, describe
from raymr.job import Job
from raymr.settings import flag_of

SOURCE = "source"
"""A function with this parameter gets the input, and may run jobs on it itself."""
SOURCES = "sources"
"""One with this gets a dict of named sources, one for each INPUT, and its job runs on that."""
_FILE_MODULE = "__raymr_app__"


def bundled() -> list[str]:
    """The names of the bundled apps."""
    modules = pkgutil.iter_modules(importlib.import_module("raymr.apps").__path__)
    return sorted(module.name for module in modules if not module.ispkg)


def load(app: str) -> Any:
    """The Job, list of Jobs or function that APP names."""
    where, _, name = (
        app.rpartition(":") if ":" in app and not app.endswith(".py") else (app, "", "job")
    )
    try:
        module = _import(where, named=":" in app)
    except Error:
        raise
    except Exception as error:
        from raymr.tasks.blame import trace

        missing = isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(
            f"{error.name}."
        )
        problem = " there is no such module." if missing else f"\n{trace(error)}"
        raise UsageError(f"Cannot load {where}:{problem}") from None
    if not hasattr(module, name):
        jobs = [name for name, value in vars(module).items() if is_chain(value)]
        raise UsageError(
            f"{where} has no {name!r}. Name its Job as {where}:NAME. {choices(name, jobs)}"
        )
    found = getattr(module, name)
    if not (is_chain(found) or inspect.isfunction(found)):
        raise UsageError(
            f"{app} must be a Job, a list of Jobs or a function, not {describe(found)}."
        )
    return found


def is_chain(value: object) -> bool:
    """Whether a value is a Job or a list of them."""
    links = value if isinstance(value, list | tuple) else [value]
    return bool(links) and all(isinstance(link, Job) for link in links)


def add_flags(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> list[str]:
    """Gives the parser a flag for each parameter. Returns their names."""
    group = parser.add_argument_group("the app's own flags", inspect.getdoc(function))
    parameters = inspect.signature(function).parameters.values()
    named = [
        p
        for p in parameters
        if p.name not in (SOURCE, SOURCES) and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    for parameter in named:
        required = parameter.default is parameter.empty
        options = _reading(parameter, inspect.unwrap(function).__globals__)
        if not required and parameter.default not in (None, []):
            options["help"] = f"default: {parameter.default}".replace("%", "%%")
        flag = flag_of(parameter.name)
        try:
            group.add_argument(
                flag,
                dest=f"app:{parameter.name}",
                required=required,
                default=argparse.SUPPRESS,
                **options,
            )
        except argparse.ArgumentError:
            raise UsageError(
                f"The app's parameter {parameter.name} clashes with {flag}. Rename it."
            ) from None
    return [parameter.name for parameter in named]


def _reading(parameter: inspect.Parameter, namespace: dict[str, Any]) -> dict[str, Any]:
    """How argparse reads a parameter: by its type hint, else by its default, else as text."""
    hint = parameter.annotation
    # One hint at a time, since another may name a type that is imported only for type checkers.
    with suppress(Exception):
        hint = eval(hint, namespace) if isinstance(hint, str) else hint
    hinted = [*_types_in(hint), type(parameter.default)]
    kind = next((kind for kind in hinted if kind in (bool, float, int, str, Path)), str)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    options: dict[str, Any] = {"type": kind, "metavar": parameter.name.upper()}
    if typing.get_origin(hint) is typing.Literal:
        values = typing.get_args(hint)
        options = {"type": type(values[0]), "choices": values}
    return options | ({"action": "append"} if list in hinted else {})


def _types_in(hint: Any) -> Iterator[Any]:
    yield typing.get_origin(hint) or hint
    for inner in typing.get_args(hint):
        yield from _types_in(inner)


def _import(where: str, named: bool) -> ModuleType:
    if where in bundled():
        return importlib.import_module(f"raymr.apps.{where}")
    if where.endswith(".py"):
        if not os.path.isfile(where):
            raise UsageError(f"{where} does not exist. Check the path.")
        path = os.path.realpath(where)
        sys.path.insert(0, os.path.dirname(path))
        spec = importlib.util.spec_from_file_location(_FILE_MODULE, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[_FILE_MODULE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    if not named:
        raise UsageError(
            f"There is no app {where!r}. {choices(where, bundled())} "
            "Name your own as file.py or module:name."
        )
    sys.path.insert(0, os.getcwd())
    return importlib.import_module(where)
