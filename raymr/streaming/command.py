"""`command`: a mapper, combiner or reducer in any language, in a job of any other parts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import JobError, UsageError, describe, show
from raymr.formats import cells
from raymr.job import Step
from raymr.records.batch import Batch, Shape, pairs
from raymr.records.columns import EMPTY_TUPLE, PICKLED, to_column, to_python
from raymr.records.tables import visible
from raymr.shuffle.grouping import Groups
from raymr.streaming.lines import Cut, Ranges, bytes_of, joined
from raymr.streaming.program import Program, file_properties, scripts_in, split
from raymr.streaming.shipped import Shipped
from raymr.tasks.task import Task

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def command(
    line: str | Sequence[str],
    *,
    files: Paths = (),
    archives: Paths = (),
    env: Mapping[str, str] | None = None,
    binary: bool = False,
) -> Step:
    """A program that reads records as lines, and prints pairs as a key, a tab and a value.

    It runs with no shell, in a private folder that has `files`, and `archives` unpacked.
    The pairs are text, or bytes.
    """
    words, plain, packed = split(line), _paths("files", files), _paths("archives", archives)
    named = {os.path.basename(path.rpartition("#")[2]) for path in plain + packed}
    plain += [script for script in scripts_in(words) if script not in named]
    return _Command(Program(words, Shipped(plain, packed), _variables(env)), binary)


def _paths(option: str, given: Paths) -> list[str]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(f"{option}= takes a path or a list of them, not {describe(given)}.")
    return [str(os.fspath(path)) for path in paths]


def _variables(env: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise UsageError(f"env= takes a dict of texts, not a {type(env).__name__}.")
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise UsageError(f"A variable in env= cannot be called {show(name)}.")
        if not isinstance(value, str) or "\0" in value:
            raise UsageError(f"The variable {name} in env= must be text with no NUL in it.")
    return dict(env or {})


@dataclass(frozen=True)
class _Command(Step):
    program: Program
    binary: bool

    def map(self, task: Task, batches: Iterable[Batch]) -> Iterator[Batch]:
        # A process for each file, so that it can be told which it reads.
        for path, own in groupby(batches, _file_of):
            feed, where = map(_input_of, own), f" on {path}" if path else ""
            blocks = self.program.filter(task, "mapper", feed, file_properties(path), where)
            with closing(blocks):
                yield from (pairs(*self._pairs("mapper", block)) for block in blocks)

    def reduce(self, task: Task, groups: Iterable[tuple[pa.Array, pa.Array]]) -> Iterator[Batch]:
        stream = iter(groups)
        if (first := next(stream, None)) is not None:
            feed = (_lines(keys, values) for keys, values in chain([first], stream))
            with closing(self.program.filter(task, "reducer", feed)) as blocks:
                yield from (pairs(*self._pairs("reducer", block)) for block in blocks)

    def combine(self, task: Task, keys: pa.Array, values: pa.Array) -> Iterator[Batch]:
        # A key comes back as text, and must be the key that it was.
        texts, cut = _key_text(keys), _cut_for(keys.take(Groups.by([keys]).firsts))
        with closing(self.program.filter(task, "combiner", [_lines(keys, values)])) as blocks:
            for block in blocks:
                given, combined = cut.pairs(Ranges.of_lines(block))
                if (rows := pc.index_in(given, texts)).null_count:
                    other = show(_readable(given.filter(rows.is_null())[0].as_py()))
                    raise JobError(f"The combiner changed a key to {other}. It must keep its key.")
                yield pairs(keys.take(rows), self._decoded("combiner", combined))

    def _pairs(self, role: str, block: bytes) -> list[pa.Array]:
        return [self._decoded(role, column) for column in Cut().pairs(Ranges.of_lines(block))]

    def _decoded(self, role: str, column: pa.Array) -> pa.Array:
        try:
            return column if self.binary else column.cast(pa.string())
        except pa.ArrowInvalid:
            raise JobError(
                f"The {role} printed bytes that are not UTF-8. Give it binary=True."
            ) from None


def _file_of(batch: Batch) -> str | None:
    paths = batch.origin.paths if batch.origin and batch.shape is not Shape.PAIR else ()
    return paths[0] if len(paths) == 1 else None


def _input_of(batch: Batch) -> bytes | pa.Buffer:
    if isinstance(batch.data, str):
        return batch.data.encode("utf-8", "surrogateescape") + b"\n"
    columns = list(visible(batch.table()).values())
    if not len(batch) or not columns:
        return b"\n" * len(batch)
    fields = [field for column in columns[:-1] for field in _fields(column, True)]
    fields += _fields(columns[-1], batch.shape is Shape.ROW)
    return bytes_of(joined(fields, b"\t"))


def _lines(keys: pa.Array, values: pa.Array) -> pa.Buffer:
    return bytes_of(joined([*_fields(keys, True), *_fields(values, False)], b"\t"))


def _key_text(keys: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*_fields(keys, True), b"\t")


def _cut_for(distinct: pa.Array) -> Cut:
    """Where a combiner's lines have these keys, if it can tell them apart."""
    texts = _key_text(distinct)
    tabs = pc.unique(pc.count_substring(texts, "\t")).to_pylist()
    if len(tabs) > 1:
        raise JobError("A command cannot combine keys that have different numbers of fields.")
    if pc.count_distinct(texts).as_py() < len(texts):
        seen: dict[bytes, object] = {}
        for text, key in zip(texts.to_pylist(), to_python(distinct)):
            if text in seen:
                raise JobError(
                    f"The keys {show(seen[text])} and {show(key)} are the same as text, so a "
                    "command cannot combine them. Give the keys one type."
                )
            seen[text] = key
    return Cut(fields=1 + sum(tabs))


def _fields(column: pa.Array, closed: bool) -> list[pa.Array]:
    """A column as fields of a line. A `closed` one has another after it, so it can hold no tab."""
    kind = column.type
    if pa.types.is_struct(kind) and kind not in (PICKLED, EMPTY_TUPLE):
        return [field for inner in column.flatten() for field in _fields(inner, True)]
    if kind == PICKLED:
        return [pa.array([_mixed(value, closed) for value in to_python(column)], pa.binary())]
    texts = column if kind in (pa.string(), pa.binary()) else cells.texts(column)
    texts = texts.view(pa.binary()).fill_null(b"")
    if _misread(bytes_of(texts).to_pybytes(), closed):
        for text in texts.to_pylist():
            _checked(text, closed)
    return [texts]


def _mixed(value: object, closed: bool) -> bytes:
    """One value of a column that has several types, as it would be in a column of its own."""
    if isinstance(value, tuple | dict) and value:
        parts = value.values() if isinstance(value, dict) else value
        return b"\t".join(_mixed(part, True) for part in parts)
    if not isinstance(value, str | bytes):
        value = cells.texts(to_column([value])).fill_null("").view(pa.binary())[0].as_py()
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    assert isinstance(value, bytes)
    return _checked(value, closed)


def _misread(data: bytes, closed: bool) -> str | None:
    if b"\n" in data or b"\r" in data:
        return "line ending"
    return "tab" if closed and b"\t" in data else None


def _checked(text: bytes, closed: bool) -> bytes:
    if sign := _misread(text, closed):
        raise JobError(
            f"{show(_readable(text))} has a {sign} in it, so a command would misread it."
        )
    return text


def _readable(text: bytes) -> str:
    return text.decode("utf-8", "replace")
