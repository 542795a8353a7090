"""`command`: a mapper, combiner or reducer in any language, in a job of any other parts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import JobError, UsageError, describe, show
from raymr.formats import cells
from raymr.job import Step
from raymr.records.batch import Batch, Shape, pairs
from raymr.records.columns import EMPTY_TUPLE, PICKLED, to_column, to_python
from raymr.records.tables import visible
from raymr.streaming.lines import Cut, Ranges, bytes_of, joined
from raymr.streaming.program import Program, file_properties, scripts_in, split
from raymr.streaming.shipped import Shipped
from raymr.tasks.task import Task


def command(
    line: str | Sequence[str],
    *,
    files: Iterable[str | os.PathLike[str]] = (),
    env: Mapping[str, str] | None = None,
    binary: bool = False,
) -> Step:
    """A program that reads records as lines, and prints pairs as a key, a tab and a value.

    It runs with no shell, in a private folder that has `files`. The pairs are text, or bytes.
    """
    words, variables = split(line), dict(env or {})
    if not all(isinstance(text, str) for pair in variables.items() for text in pair):
        raise UsageError(f"env= takes a dict of texts, not {describe(env)}.")
    given = [files] if isinstance(files, str | os.PathLike) else list(files)
    shipped = [os.fsdecode(path) for path in given]
    named = {os.path.basename(path.rpartition("#")[2]) for path in shipped}
    shipped += [script for script in scripts_in(words) if script not in named]
    return _Command(Program(words, Shipped(shipped), variables), binary)


@dataclass(frozen=True)
class _Command(Step):
    program: Program
    binary: bool

    def map(self, task: Task, batches: Iterable[Batch]) -> Iterator[Batch]:
        # A process for each file, so that it can be told which it reads.
        for path, own in groupby(batches, _file_of):
            feed, where = map(_input_of, own), f" on {path}" if path else ""
            blocks = self.program.filter(task, "mapper", feed, file_properties(path), where)
            yield from (pairs(*self._pairs("mapper", block)) for block in blocks)

    def reduce(self, task: Task, groups: Iterable[tuple[pa.Array, pa.Array]]) -> Iterator[Batch]:
        stream = iter(groups)
        if (first := next(stream, None)) is not None:
            feed = (_lines(keys, values) for keys, values in chain([first], stream))
            blocks = self.program.filter(task, "reducer", feed)
            yield from (pairs(*self._pairs("reducer", block)) for block in blocks)

    def combine(self, task: Task, keys: pa.Array, values: pa.Array) -> Iterator[Batch]:
        # A key comes back as text, and must be the key that it was.
        texts = _key_text(keys)
        for block in self.program.filter(task, "combiner", [_lines(keys, values)]):
            given, combined = Cut(fields=len(_fields(keys, True))).pairs(Ranges.of_lines(block))
            if (rows := pc.index_in(given, texts)).null_count:
                other = given.filter(rows.is_null())[0].as_py().decode("utf-8", "replace")
                raise JobError(
                    f"The combiner changed a key to {show(other)}. It must keep its key."
                )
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
    fields = [
        f
        for column in columns
        for f in _fields(column, column is not columns[-1] or batch.shape is Shape.ROW)
    ]
    return bytes_of(joined(fields, b"\t"))


def _lines(keys: pa.Array, values: pa.Array) -> pa.Buffer:
    return bytes_of(joined([*_fields(keys, True), *_fields(values, False)], b"\t"))


def _key_text(keys: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*_fields(keys, True), b"\t")


def _fields(column: pa.Array, closed: bool) -> list[pa.Array]:
    """A column as fields of a line. A `closed` one has another after it, so it can hold no tab."""
    kind = column.type
    if pa.types.is_struct(kind) and kind not in (PICKLED, EMPTY_TUPLE):
        return [field for inner in column.flatten() for field in _fields(inner, True)]
    if kind == PICKLED:
        texts = pa.array(list(map(_mixed, to_python(column))), pa.binary())
    else:
        texts = column if kind in (pa.string(), pa.binary()) else cells.texts(column)
    texts = texts.view(pa.binary()).fill_null(b"")
    data = bytes_of(texts).to_pybytes()
    for sign, name in [(b"\n", "line ending"), (b"\r", "line ending"), *[(b"\t", "tab")] * closed]:
        if sign in data:
            value = next(text for text in texts.to_pylist() if sign in text).decode(
                "utf-8", "replace"
            )
            raise JobError(f"{show(value)} has a {name} in it, so a command would misread it.")
    return [texts]


def _mixed(value: object) -> bytes:
    """One value of a column that has several types, as it would be in a column of its own."""
    if isinstance(value, str | bytes):
        return value if isinstance(value, bytes) else value.encode("utf-8", "surrogateescape")
    if isinstance(value, tuple | dict) and value:
        return b"\t".join(map(_mixed, value.values() if isinstance(value, dict) else value))
    return bytes(cells.texts(to_column([value])).fill_null("").view(pa.binary())[0].as_py())
