"""Makes a warm worker look as a job's driver did, and keeps it from running stale modules."""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from raymr.broadcasting import receiving
from raymr.errors import UsageError
from raymr.modules import engine_digest, own_file
from raymr.runners.isolation import Imprint, Interpreter, SharedInterpreter
from raymr.runners.module_state import Setting
from raymr.runners.shipping import Shipment
from raymr.runners.site import copy_near
from raymr.runners.sources import Importer
from raymr.storage import files
from raymr.storage.nodes import whereabouts
from raymr.tasks.program import Program

_OF_THE_WORKER = ("RAY_", "PYTHONHASHSEED", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "SPT_")
"""Variables that Ray sets for each worker."""
_OF_THE_MACHINE = (
    *("PATH", "HOME", "HOSTNAME", "USER", "LOGNAME", "PWD", "OLDPWD", "SHELL"),
    *("TMPDIR", "TMP", "TEMP", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME", "JAVA_HOME"),
)
_MACHINE_PREFIXES = ("LD_", "CONDA_", "UV_", "KUBERNETES_", "NVIDIA_", "SSH_", "XDG_")


class Surroundings:
    """A worker's variables, folder, import path and modules."""

    def __init__(self, mirrors: bool, shared: bool) -> None:
        """One that `mirrors` the driver has nothing of its own, as on a Ray that raymr started."""
        self._mirrors, self._engine, self._importer = mirrors, engine_digest(), Importer()
        self._current: Shipment | None = None
        self._path, self._variables = list(sys.path), dict(os.environ)
        self._interpreter = SharedInterpreter() if shared else Interpreter()
        self._shared, self._folder = shared, os.getcwd()
        self._has_working_dir = "/working_dir_files/" in self._folder

    def is_spoilt(self) -> bool:
        """Whether the current job has left something here that would reach other programs' jobs."""
        return self._interpreter.is_spoilt()

    def leave(self) -> None:
        """Puts the current job's surroundings aside, if the next job may be another program's."""
        if self._shared and (last := self._current) is not None:
            last.imprint, self._current = self._interpreter.lift(), None
            with suppress(OSError):
                last.folder = os.getcwd()
            last.left = list(sys.path), dict(os.environ)
            sys.path[:], self._importer.sources = self._path, {}

    def enter(self, shipment: Shipment) -> None:
        """Takes on a job's surroundings."""
        if shipment is self._current:
            return
        if shipment.engine != self._engine:
            raise UsageError(
                "A worker has another raymr than the driver. Install one on all nodes."
            )
        if self._shared:
            self.leave()
        else:
            self._hand_on(shipment)
        self._importer.sources, whereabouts.home = shipment.sources, shipment.home
        importlib.invalidate_caches()
        sys.path[:], variables = shipment.left or self._first(shipment)
        mirrored = shipment.left is not None or not self._has_working_dir
        for folder in [self._folder, shipment.folder] if mirrored else [self._folder]:
            with suppress(OSError):
                os.chdir(folder)
        _set_variables(variables)
        shipment.access.adopt()
        self._current = shipment
        self._interpreter.press(shipment.imprint or Imprint(), shipment.sources)
        if not self._shared:
            _apply(shipment.state)

    def unpack(self, shipment: Shipment) -> Program:
        """Takes on a new job's surroundings, and loads its code."""
        self.enter(shipment)
        away = shipment.home != whereabouts.here
        folder = shipment.site.enter(whereabouts.here) if away else shipment.site.scratch
        with receiving(lambda digest: copy_near(*shipment.broadcasts[digest], folder)):
            loaded: tuple[Program, list[Setting]] = pickle.loads(shipment.program)
        program, shipment.state = loaded
        _apply(shipment.state)
        scratch = program.scratch if files.is_remote(program.scratch) else folder
        return replace(program, scratch=scratch, spills=folder)

    def _hand_on(self, shipment: Shipment) -> None:
        """A program's next job finds its modules loaded, unless one of them may have changed."""
        imprint = self._interpreter.lift()
        if (last := self._current) is not None:
            last.imprint = imprint
            same = all(
                name in last.sources and last.sources[name] == shipment.sources.get(name)
                for name in imprint.modules
            )
            if shipment.imprint is None and same and last.path == shipment.path:
                shipment.imprint = imprint

    def _first(self, shipment: Shipment) -> tuple[list[str], dict[str, str]]:
        """The import path and the variables that a job starts with."""

        def is_kept(name: str) -> bool:
            machine = name in _OF_THE_MACHINE or name.startswith(_MACHINE_PREFIXES)
            own = name.startswith(_OF_THE_WORKER) or name in shipment.overridden
            return own or (machine and not self._mirrors)

        users = [f for f in shipment.path if self._mirrors or own_file("", os.path.join(f, "_.py"))]
        wanted = {n: v for n, v in self._variables.items() if is_kept(n) or not self._mirrors}
        wanted |= {name: value for name, value in shipment.variables.items() if not is_kept(name)}
        return list(dict.fromkeys([*users, *self._path])), wanted


def _set_variables(wanted: Mapping[str, str]) -> None:
    present = dict(os.environ)
    for name in present.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - present.items())
    if present.get("TZ") != wanted.get("TZ"):
        time.tzset()


def _apply(state: Sequence[Setting]) -> None:
    for owner, name, value in state:
        setattr(owner, name, value)
