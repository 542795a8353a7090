"""Digests all that a job's records depend on, so that a resume can tell what has changed.

The job's own functions count by their bytecode and the variables that they use, so comments and
the rest of their file may change. A module of the user's that they use counts as a whole file.
"""

import hashlib
import io
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import cloudpickle

from raymr.formats.parts import Form
from raymr.job import Batched, Job
from raymr.modules import (
    CACHED_FUNCTION,
    engine_digest,
    find_file,
    own_file,
    pin_identity,
    user_file,
)
from raymr.runners.module_state import module_state
from raymr.runners.variables import code_of, imported, variables_of
from raymr.tasks.plan import Sources, classes_of

Fingerprint: TypeAlias = dict[str, dict[str, str]]
"""Digests by part, such as "the mapper", and within each by detail, such as a variable."""

_MOST_UNSHARED = 32 << 20
_NOT_CODE = ("__doc__", "__firstlineno__", "__slotnames__", "__dataclass_fields__")


def fingerprint(jobs: Sequence[Job], sources: Sources, form: Form) -> Fingerprint:
    """The fingerprint of a chain of jobs on some sources."""
    code = [code for job in jobs for _, code in code_of(job)]
    modules = {getattr(part, "__module__", None) for part in code}
    walk = _Walk(modules)
    state: Fingerprint = {}
    found: Fingerprint = {
        "raymr or Python": {"": _hex(f"{engine_digest()} {sys.version_info[:2]}".encode())},
        "the setting output_format": {"": form.format},
        "the setting compression": {"": str(form.compression)},
        "the setting partition_by": {"": repr(form.partition_by)},
        "the order of the sources": {"": _hex(repr(list(sources)).encode())},
    }
    for name, source in sources.items():
        details = {detail: _hex(text.encode()) for detail, text in source.identity().items()}
        found["the input" if name is None else f"the input {name!r}"] = details
    for number, job in enumerate(jobs, 1):
        for field in (field for field in fields(job) if not field.name.endswith("_resources")):
            part = f"the {field.name}" if field.name.endswith("er") else f"the job's {field.name}="
            found[part + f" of job {number}" * (len(jobs) > 1)] = walk.details(
                getattr(job, field.name)
            )
    found |= {f"the class {c.__qualname__}": {"": walk.digest(c)} for c in classes_of(sources)}
    for owner, variable, value in module_state([*code, *classes_of(sources)], modules):
        part = f"the variable {owner.__name__}.{variable}"
        state[part] = {"": state.get(part, {}).get("", "") + walk.digest(value)}
    files = {f"the module {name}": {"": digest} for name, digest in walk.modules.items()}
    return files | found | state


def condense(whole: Fingerprint) -> dict[str, str]:
    """One digest for each part. A manifest holds no more, since an input may have many files."""
    return {part: _hex(repr(sorted(details.items())).encode()) for part, details in whole.items()}


def difference(before: Fingerprint, now: Fingerprint) -> str | None:
    """The first thing that has changed, in words."""
    part = first_change(before, now)
    if part not in before or part not in now:
        return part
    detail = first_change(before[part], now[part])
    return f"{part} ({detail})" if detail else part


def first_change(before: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    """The first name whose entry differs or is in only one."""
    return next((name for name in (*now, *before) if before.get(name) != now.get(name)), None)


class _Walk:
    """Digests code and data alike in every process: no addresses, and no order of sets."""

    def __init__(self, own: set[str | None]) -> None:
        self._own = own | {"__main__"}
        self._digests: dict[int, tuple[Any, str]] = {}
        self.modules: dict[str, str] = {}

    def details(self, part: Any) -> dict[str, str]:
        code = part.function if isinstance(part, Batched) else part
        named = variables_of(code) if isinstance(code, FunctionType) and self._is_own(code) else ()
        return {f"its variable {n!r}": self.digest(v) for n, v in named} | {"": self.digest(part)}

    def digest(self, value: Any) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "itself"
            self._digests[id(value)] = value, self._pickled(self._essence(value), value)
        return self._digests[id(value)][1]

    def _pickled(self, essence: Any, value: Any) -> str:
        # Without its memo a pickle does not show which equal objects are shared, which may vary.
        # But it repeats all that is shared, so only so much of it is taken.
        for fast in (True, False):
            pickler = cloudpickle.Pickler(file := _Hasher(_MOST_UNSHARED if fast else math.inf), 5)
            pickler.fast, pickler.persistent_id = fast, self._stand_in
            with suppress(Exception):
                pickler.dump(essence)
                return file.state.hexdigest()
        # It holds something that cannot be pickled, such as a lock, so the rest is taken apart.
        items: Any = value.items() if isinstance(value, Mapping) else ()
        items = enumerate(value) if isinstance(value, list | tuple) else items
        inner = [(self.digest(n), self.digest(v)) for n, v in (*items, *variables_of(value))]
        return _hex(repr((type(value).__qualname__, inner)).encode())

    def _stand_in(self, value: Any) -> str | None:
        return self.digest(value) if isinstance(value, _WALKED) else None

    def _essence(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(repr(v) if type(v) in (str, int) else self.digest(v) for v in value)
        if isinstance(value, CodeType):
            arguments = value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            return (
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_exceptiontable,
                arguments,
            )
        if isinstance(value, ModuleType):
            self._add_module(value.__name__, user_file(value))
            return value.__name__
        if isinstance(value, _WRAPPERS):
            return [inner for _, inner in variables_of(value)]
        if not isinstance(value, FunctionType | type):
            return value
        if not self._is_own(value):
            self._add_module(value.__module__, user_file(sys.modules.get(value.__module__)))
            return value.__module__, value.__qualname__, self._closure(value)
        variables = {n: self.digest(v) for n, v in variables_of(value) if n not in _NOT_CODE}
        if isinstance(value, type):
            pin_identity(value)
            return value.__bases__, variables
        self._add_imports(value.__code__, value.__globals__.get("__package__"))
        return value.__code__, variables

    def _closure(self, value: FunctionType | type) -> list[str]:
        """What a decorator or a factory from another module has wrapped."""
        if not isinstance(value, FunctionType) or not (
            value.__closure__ or "<" in value.__qualname__
        ):
            return []
        return [self.digest(v) for n, v in variables_of(value) if value.__globals__.get(n) is not v]

    def _is_own(self, value: FunctionType | type) -> bool:
        module = sys.modules.get(value.__module__)
        installed = value.__module__ != "__main__" and module and not user_file(module)
        return value.__module__ in self._own and not installed

    def _add_module(self, name: str, path: str | None) -> None:
        if path is not None and name not in self.modules:
            with suppress(OSError, SyntaxError), open(path, "rb") as file:
                self.modules[name] = _hex(source := file.read())
                package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
                self._add_imports(_compiled(source), package)

    def _add_imports(self, code: CodeType, package: str | None) -> None:
        for name in imported(code, package):
            self._add_module(name, own_file(name, find_file(name)))


_WRAPPERS = (property, staticmethod, classmethod, cached_property, CACHED_FUNCTION)
_WALKED = (FunctionType, type, ModuleType, CodeType, set, frozenset, *_WRAPPERS)


class _Hasher(io.RawIOBase):
    def __init__(self, room: float) -> None:
        self.state, self._room = hashlib.blake2b(digest_size=8), room

    def write(self, data: Any) -> int:
        self._room -= (size := memoryview(data).nbytes)
        if self._room < 0:
            raise OverflowError
        self.state.update(data)
        return size


@lru_cache(maxsize=256)
def _compiled(source: bytes) -> CodeType:
    return compile(source, "", "exec", dont_inherit=True)


def _hex(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
