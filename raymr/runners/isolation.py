"""What a job has changed in a worker's interpreter, put aside while another job's task runs."""

import importlib
import linecache
import os
import sys
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from typing import Any

from cloudpickle import cloudpickle as cloudpickle_core

from raymr.modules import own_file, user_file
from raymr.runners import switches
from raymr.runners.patches import Installed, Patch

_LAST_WORDS = 0.05
"""Seconds for which a thread that may be about to end is waited for."""


@dataclass
class Imprint:
    """One job's own."""

    modules: dict[str, Any] = field(default_factory=dict)
    classes: dict[str, type] = field(default_factory=dict)
    """Those that came by value. Two scripts may each have a class of one name."""
    patches: list[Patch] = field(default_factory=list)
    finders: list[Any] = field(default_factory=list)
    switches: list[Any] | None = None


class Interpreter:
    """Swaps the imprints of one program's jobs, which differ only in modules."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._take_modules()

    def lift(self) -> Imprint:
        """Takes the current job's imprint off."""
        return Imprint(self._take_modules())

    def press(self, imprint: Imprint, sent: Collection[str]) -> None:
        """Puts on the imprint of a job that has sent modules of these names."""
        sys.modules.update(imprint.modules)

    def is_spoilt(self) -> bool:
        """Whether the current job has left something that `lift` cannot take off."""
        return False

    def _take_modules(self) -> dict[str, Any]:
        new = {name: sys.modules[name] for name in sys.modules.keys() - self._names}
        own = {name for name, module in new.items() if user_file(module) and name != "__main__"}
        # A folder with no __init__.py is a package too, and holds its modules as attributes.
        own |= {name for name in new if any(inner.startswith(f"{name}.") for inner in own)}
        self._names |= new.keys() - own
        return {name: sys.modules.pop(name) for name in own}


class SharedInterpreter(Interpreter):
    """Swaps the imprints of several programs' jobs."""

    def __init__(self) -> None:
        super().__init__()
        self._installed, self._switches = Installed(), switches.read()
        self._folders = tuple(os.path.join(folder, "") for folder in sys.path if folder)
        self._threads, self._foreign = set(threading.enumerate()), False
        self._lock, self._importing = threading.RLock(), threading.local()
        # No public hook tells when an import has ended, and the job may patch the module next.
        bootstrap: Any = importlib._bootstrap  # type: ignore[attr-defined,unused-ignore]
        self._load, bootstrap._load_unlocked = bootstrap._load_unlocked, self._import
        self._installed.add(dict(sys.modules))

    def lift(self) -> Imprint:
        with self._lock:
            patches = self._installed.patches()
            for patch, original in patches:
                patch._replace(value=original).apply()
            installed, loaded = self._installed.modules, sys.modules.copy()
            own = {n: m for n, m in loaded.items() if installed.get(n, installed) is not m}
            for name in own.keys() - installed.keys():
                del sys.modules[name]
            sys.modules.update(installed)
        finders = [finder for finder in sys.meta_path if not self._installed.owns(finder)]
        sys.meta_path[:] = filter(self._installed.owns, sys.meta_path)
        classes = dict(cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID)
        cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        imprint = Imprint(own, classes, [patch for patch, _ in patches], finders, switches.read())
        switches.restore(self._switches)
        linecache.clearcache()
        return imprint

    def press(self, imprint: Imprint, sent: Collection[str]) -> None:
        # The job's own module may have the name of an installed one that another job has loaded.
        if hidden := self._installed.modules.keys() & {name for name in sent if "." not in name}:
            for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
                del sys.modules[name]
        sys.modules.update(imprint.modules)
        sys.meta_path[:0] = imprint.finders
        cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID.update(imprint.classes)
        if imprint.switches is None:
            switches.reseed()
        else:
            switches.restore(imprint.switches)
        for patch in imprint.patches:
            patch.apply()

    def is_spoilt(self) -> bool:
        threads = [
            thread
            for thread in set(threading.enumerate()) - self._threads
            # A dummy stands for a thread of Ray's or Arrow's that has called into Python.
            if not isinstance(thread, threading._DummyThread)
            and not thread.name.startswith("raymr")
        ]
        for thread in threads:
            thread.join(_LAST_WORDS)
            if thread.is_alive():
                return True
        return self._foreign

    def _import(self, spec: ModuleSpec) -> Any:
        """Loads a module. What an installed one does while it loads is no job's patch."""
        place = spec.origin if spec.has_location else None
        place = place or next(iter(spec.submodule_search_locations or ()), None)
        own = place is not None and own_file(spec.name, f"{place}.py") is not None
        if place is not None and spec.name.partition(".")[0] != "raymr":
            # Native code cannot be unloaded, and another environment's packages suit only its jobs.
            native = place.endswith(tuple(EXTENSION_SUFFIXES))
            self._foreign |= native if own else not place.startswith(self._folders)
        if own or getattr(self._importing, "now", False):
            return self._load(spec)
        with self._lock:
            patches, names = self._installed.patches(), set(sys.modules)
        self._importing.now = True
        try:
            return self._load(spec)
        finally:
            self._importing.now = False
            with self._lock:
                self._installed.accept(but=patches)
                new = {n: m for n, m in sys.modules.copy().items() if n not in names}
                self._installed.add({n: m for n, m in new.items() if not _is_own(m)}, patches)


def _is_own(module: Any) -> bool:
    return type(module) is type(sys) and user_file(module) is not None
