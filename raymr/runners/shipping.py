"""Packs a program for workers in other processes, with the surroundings that its code expects."""

import importlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import cloudpickle

from raymr.broadcasting import receiving, sending
from raymr.errors import UsageError
from raymr.modules import Pickler, engine_digest, user_file, user_modules
from raymr.runners.module_state import Setting, module_state
from raymr.runners.variables import code_of, variables_of
from raymr.shuffle.segments import writing
from raymr.tasks.program import Program

_OWN_VARIABLES = ("RAY_", "PYTHONHASHSEED", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "SPT_")
"""Variables that Ray sets for each worker."""
_registering = threading.Lock()


@dataclass
class Shipment:
    """A program, and the driver's surroundings when it was submitted. It is never written down."""

    program: bytes = field(repr=False)
    engine: str
    folder: str
    path: tuple[str, ...]
    variables: Mapping[str, str] = field(repr=False)
    broadcasts: Mapping[str, str]
    """The file of each, by its digest."""
    state: Sequence[Setting] = field(default=(), repr=False)
    """Filled in on the worker, from `program`."""


def ship(program: Program) -> bytes:
    """Packs a program, or says which variable keeps it from being pickled."""
    parts = [(role, code) for job in program.jobs for role, code in code_of(job)]
    modules = {getattr(code, "__module__", None) for _, code in parts}
    try:
        state = module_state([*(code for _, code in parts), *program.classes], modules)
        with sending() as broadcasts:
            data = _dumps((program, state), modules)
    except Exception as error:
        parts += [("input", kind) for kind in program.classes]
        culprits = (_culprit(f"The {role}", code, modules, set()) for role, code in parts)
        raise UsageError(
            f"{next(filter(None, culprits), 'The job')} cannot be pickled for the workers "
            f"({error}). Create it in the __init__ of a class, which each worker builds itself."
        ) from None
    files = {digest: os.path.join(program.scratch, f"{digest}.broadcast") for digest in broadcasts}
    for digest, path in files.items():
        with writing(path), open(path, "wb") as file:
            file.write(broadcasts[digest].data)
    variables = {name: v for name, v in os.environ.items() if not name.startswith(_OWN_VARIABLES)}
    return pickle.dumps(
        Shipment(
            data,
            engine_digest(),
            os.getcwd(),
            tuple(map(os.path.abspath, sys.path)),
            variables,
            files,
        )
    )


class Surroundings:
    """Makes a warm worker look as the driver did, and keeps it from running stale modules."""

    def __init__(self) -> None:
        self._current: Shipment | None = None
        self._engine = engine_digest()
        self._path, self._count = list(sys.path), 0
        self._loaded: dict[str, tuple[str, object]] = {}

    def enter(self, shipment: Shipment) -> None:
        """Takes on a job's surroundings."""
        if shipment is self._current:
            return
        if shipment.engine != self._engine:
            raise UsageError("raymr has changed since the driver started. Run the job again.")
        moved = self._current is None or self._current.path != shipment.path
        if moved or any(_version(path) != version for path, version in self._loaded.values()):
            for name in self._loaded:
                sys.modules.pop(name, None)
            self._loaded, self._count = {}, 0
        importlib.invalidate_caches()
        sys.path[:] = dict.fromkeys([*shipment.path, *self._path])
        with suppress(OSError):
            os.chdir(shipment.folder)
        for name in os.environ.keys() - shipment.variables.keys():
            if not name.startswith(_OWN_VARIABLES):
                del os.environ[name]
        os.environ.update(shipment.variables.items() - os.environ.items())
        self._current = shipment
        _apply(shipment.state)

    def unpack(self, shipment: Shipment) -> Program:
        """Takes on a new job's surroundings, and loads its code."""
        self.enter(shipment)
        with receiving(shipment.broadcasts.__getitem__):
            loaded: tuple[Program, list[Setting]] = pickle.loads(shipment.program)
        program, shipment.state = loaded
        _apply(shipment.state)
        return program

    def note_imports(self) -> None:
        """Notes the user's modules that have been imported since the last call."""
        if len(sys.modules) != self._count:
            self._count = len(sys.modules)
            for name, path in user_modules().items():
                if name != "__main__":
                    self._loaded.setdefault(name, (path, _version(path)))


def _apply(state: Sequence[Setting]) -> None:
    for owner, name, value in state:
        setattr(owner, name, value)


def _version(path: str) -> object:
    with suppress(OSError):
        return (stat := os.stat(path)).st_mtime_ns, stat.st_size
    return None


class _JobPickler(Pickler):
    """Sends the functions of a job's own modules by value, with their globals as they are now.

    A job then behaves the same whether its file is run or imported. Classes stay by reference,
    so that a worker has one class of each name.
    """

    def __init__(self, file: io.BytesIO, modules: set[str | None]) -> None:
        super().__init__(file, 5)
        self._modules = modules

    def travels_by_value(self, module: str) -> bool:
        own = module in self._modules and user_file(sys.modules.get(module)) is not None
        return own or super().travels_by_value(module)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, FunctionType) and obj.__module__ in self._modules:
            module = sys.modules.get(obj.__module__)
            with _registering:
                if (
                    user_file(module)
                    and obj.__module__ not in cloudpickle.list_registry_pickle_by_value()
                ):
                    cloudpickle.register_pickle_by_value(module)
                    try:
                        return cloudpickle.Pickler.reducer_override(self, obj)
                    finally:
                        cloudpickle.unregister_pickle_by_value(module)
        return super().reducer_override(obj)


def _dumps(value: Any, modules: set[str | None]) -> bytes:
    _JobPickler(file := io.BytesIO(), modules).dump(value)
    return file.getvalue()


def _culprit(name: str, value: Any, modules: set[str | None], seen: set[int]) -> str | None:
    """Describes the innermost variable that cannot be pickled."""
    if id(value) in seen:
        return None
    seen.add(id(value))
    with suppress(Exception):
        _dumps(value, modules)
        return None
    for variable, inner in variables_of(value):
        if found := _culprit(f"{name} uses {variable!r}, which", inner, modules, seen):
            return found
    return name
