"""Digests all that a job's records depend on, so that a resume can tell what has changed.

The job's own functions count by their bytecode and the variables that they use, so comments and
the rest of their file may change. A module of the user's that they use counts as a whole file.
"""

import dis
import hashlib
import importlib.util
import io
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from raymr.job import Batched, Job
from raymr.modules import engine_digest, find_file, own_file, pin_identity, user_file
from raymr.runners.variables import code_of, codes_in, variables_of
from raymr.tasks.plan import Sources

Fingerprint: TypeAlias = dict[str, dict[str, str]]
"""Digests by part, such as "the mapper", and within each by detail, such as a variable."""

_NOT_CODE = ("__doc__", "__firstlineno__", "__slotnames__", "__dataclass_fields__")


def fingerprint(jobs: Sequence[Job], sources: Sources, output_format: str) -> Fingerprint:
    """The fingerprint of a chain of jobs on some sources."""
    walk = _Walk({getattr(code, "__module__", None) for job in jobs for _, code in code_of(job)})
    found: Fingerprint = {
        "raymr or Python": {"": _hex(f"{engine_digest()} {sys.version_info[:2]}".encode())},
        "the setting output_format": {"": output_format},
        "the order of the sources": {"": _hex(repr(list(sources)).encode())},
    }
    for name, source in sources.items():
        details = {detail: _hex(text.encode()) for detail, text in source.identity().items()}
        found["the input" if name is None else f"the input {name!r}"] = details
    for number, job in enumerate(jobs, 1):
        for field in fields(job):
            part = f"the {field.name}" if field.name.endswith("er") else f"the job's {field.name}="
            found[part + f" of job {number}" * (len(jobs) > 1)] = walk.details(
                getattr(job, field.name)
            )
    return found | {f"the module {name}": {"": digest} for name, digest in walk.modules.items()}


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
        for fast in (True, False):
            pickler = pickle.Pickler(file := _Hasher(), 5)
            pickler.fast, pickler.persistent_id = fast, self._stand_in  # type: ignore[method-assign]
            with suppress(Exception):
                pickler.dump(essence)
                return file.state.hexdigest()
        # Only the inline runner takes what cannot be pickled, such as a lock.
        inner = {n: self.digest(v) for n, v in variables_of(value)}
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
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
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
        inner = value.__code__.co_freevars if isinstance(value, FunctionType) else ()
        return [self.digest(v) for name, v in variables_of(value) if name in inner] if inner else []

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
        for name in _imported(code, package):
            self._add_module(name, own_file(name, find_file(name)))


_WALKED = (
    FunctionType,
    type,
    ModuleType,
    CodeType,
    set,
    frozenset,
    property,
    staticmethod,
    classmethod,
)


class _Hasher(io.RawIOBase):
    def __init__(self) -> None:
        self.state = hashlib.blake2b(digest_size=8)

    def write(self, data: Any) -> int:
        self.state.update(data)
        return memoryview(data).nbytes


@lru_cache(maxsize=256)
def _compiled(source: bytes) -> CodeType:
    return compile(source, "", "exec", dont_inherit=True)


@lru_cache(maxsize=1024)
def _imported(code: CodeType, package: str | None) -> tuple[str, ...]:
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


def _hex(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
