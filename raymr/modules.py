"""Tells the user's own modules from installed ones, and pickles what workers cannot import."""

import hashlib
import importlib.machinery
import marshal
import os
import site
import sys
import sysconfig
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from cloudpickle import cloudpickle as cloudpickle_core

CACHED_FUNCTION: Any = type(cache(len))
"""The type of what `functools.cache` and `lru_cache` return."""
_namesakes: Counter[str] = Counter()


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(form, "") for f in folders for form in (f, os.path.realpath(f)))


@cache
def engine_digest() -> str:
    """Differs between any two versions of raymr, which may hash and split differently."""
    root, digest = Path(__file__).parent, hashlib.blake2b(digest_size=16)
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] in ("records", "shuffle", "formats", "tasks"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def user_file(module: ModuleType | None) -> str | None:
    """The source file of a module, if it is the user's own and not an installed one."""
    attributes = vars(module) if isinstance(module, ModuleType) else {}
    return own_file(attributes.get("__name__", ""), attributes.get("__file__"))


def own_file(name: str, path: object) -> str | None:
    """The path of a module's file, if it is the user's own."""
    if not isinstance(path, str) or "/site-packages/" in path or not path.endswith(".py"):
        return None
    return None if path.startswith(_installed_folders()) or name.split(".")[0] == "raymr" else path


def user_modules() -> dict[str, str]:
    """The file of each of the user's modules that is loaded."""
    return {name: path for name, m in list(sys.modules.items()) if (path := user_file(m))}


def find_file(name: str) -> str | None:
    """The file that importing this name would load. Nothing is imported."""
    top, _, rest = name.partition(".")
    finders = [f for f in sys.meta_path if "pytest" not in type(f).__module__]
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    for part in rest.split(".") if rest else ():
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    return spec.origin if spec else None


@cache
def _importable(name: str, path: str) -> bool:
    """Whether importing by name finds this file, which it may not if it was loaded by path."""
    return os.path.realpath(find_file(name) or "") == os.path.realpath(path)


def is_imported_by_workers(name: str) -> bool:
    """Whether this is a module of the user's whose classes and functions travel by reference."""
    path = user_file(sys.modules.get(name))
    return name != "__main__" and path is not None and _importable(name, path)


def identity_of(kind: type) -> str | None:
    """What names a class in every process, once it has been pickled by value."""
    identity: str | None = cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(kind)
    return identity


def is_pinned(identity: str) -> bool:
    """Whether `pin_identity` made this identity."""
    return identity.startswith("(")


def class_named(identity: str) -> type | None:
    """The class that has this identity here, if any does."""
    kind: type | None = cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID.get(identity)
    return kind


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def pin_identity(kind: type) -> None:
    """Gives a class that is pickled by value the same identity in every run of the program.

    cloudpickle's is random, so a value stored before a resume would not be an instance of the
    class that the resumed job knows. It has no public way to choose one.
    """
    fields = getattr(kind, "_fields", ()), list(getattr(kind, "__annotations__", ()))
    identity = repr(
        (kind.__module__, kind.__qualname__, [b.__name__ for b in kind.__bases__], fields)
    )
    with cloudpickle_core._DYNAMIC_CLASS_TRACKER_LOCK:
        if kind not in cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_CLASS:
            _namesakes[identity] += 1
            identity += str(_namesakes[identity])
            cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_CLASS[kind] = identity
            cloudpickle_core._DYNAMIC_CLASS_TRACKER_BY_ID[identity] = kind


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles classes and functions by value where no worker could import them."""

    def travels_by_value(self, module: str) -> bool:
        """Whether a module's functions are pickled whole."""
        own = module == "__main__" or user_file(sys.modules.get(module)) is not None
        return own and not is_imported_by_workers(module)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, and a traceback needs it.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, CACHED_FUNCTION):
            # It pickles only by name, which a worker cannot look up if the function goes by value.
            if self.travels_by_value(obj.__module__) or "<" in obj.__qualname__:
                return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif isinstance(obj, type | FunctionType):
            module = sys.modules.get(obj.__module__)
            if module and (path := user_file(module)) and not _importable(module.__name__, path):
                cloudpickle.register_pickle_by_value(module)
            own = obj.__module__ == "__main__" or user_file(module)
            named = getattr(module, obj.__qualname__, None) is obj
            if own and named and isinstance(obj, type):
                pin_identity(obj)
        return super().reducer_override(obj)
