"""What a job has changed in a worker's interpreter, put aside while another job's task runs."""

import decimal
import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from cloudpickle import cloudpickle as cloudpickle_core

from raymr.modules import user_file


@dataclass
class Imprint:
    """One job's own."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    classes: dict[str, type] = field(default_factory=dict)
    """Those that came by value. Two scripts may each have a class of one name."""
    patches: list[tuple[dict[str, Any], str, Any]] = field(default_factory=list)
    """The functions of installed modules that it has replaced."""
    settings: tuple[Any, ...] | None = None


class Interpreter:
    """Swaps imprints. Unless it is `shared` by several programs, they differ only in modules."""

    def __init__(self, shared: bool) -> None:
        self._shared, self._settings = shared, _settings()
        self._installed: dict[str, dict[str, Any]] = {}
        self._take_modules()

    def lift(self) -> Imprint:
        """Takes the current job's imprint off."""
        imprint = Imprint(self._take_modules())
        if self._shared:
            imprint.classes = dict(cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID)
            cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
            imprint.patches, imprint.settings = self._undo_patches(), _settings()
            _restore(*self._settings)
        return imprint

    def press(self, imprint: Imprint) -> None:
        """Puts a job's imprint on."""
        sys.modules.update(imprint.modules)
        cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID.update(imprint.classes)
        for space, name, value in imprint.patches:
            space[name] = value
        if imprint.settings is not None:
            _restore(*imprint.settings)

    def _take_modules(self) -> dict[str, ModuleType]:
        new = {name: sys.modules[name] for name in sys.modules.keys() - self._installed.keys()}
        own = {name for name, module in new.items() if user_file(module) and name != "__main__"}
        # A folder with no __init__.py is a package too, and holds its modules as attributes.
        own |= {name for name in new if any(inner.startswith(f"{name}.") for inner in own)}
        for name in new.keys() - own:
            self._installed[name] = dict(_space(name)) if self._shared else {}
        return {name: sys.modules.pop(name) for name in own}

    def _undo_patches(self) -> list[tuple[dict[str, Any], str, Any]]:
        patches = []
        for module, before in self._installed.items():
            space = _space(module)
            with suppress(Exception):  # Only values that were replaced are asked for equality.
                if space == before:
                    continue
            for name, old in before.items() if space else ():
                if (new := space.get(name, old)) is not old and callable(old):
                    patches.append((space, name, new))
                    space[name] = old
            self._installed[module] = dict(space)
        return patches


def _space(name: str) -> dict[str, Any]:
    module = sys.modules.get(name)
    return vars(module) if type(module) is ModuleType else {}


def _settings() -> tuple[Any, ...]:
    os.umask(mask := os.umask(0o077))
    context, filters = decimal.getcontext().copy(), list(warnings.filters)
    return mask, sys.getrecursionlimit(), context, filters, sys.stdout, sys.stderr


def _restore(
    mask: int, depth: int, context: decimal.Context, filters: list[Any], *streams: Any
) -> None:
    os.umask(mask)
    sys.setrecursionlimit(depth)
    decimal.setcontext(context.copy())
    warnings.filters = list(filters)
    sys.stdout, sys.stderr = streams
