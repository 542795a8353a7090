"""The user code of the workloads, written once so that every engine runs the same lines."""

import os
import re
import statistics
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

WHITESPACE = "[" + "".join(filter(str.isspace, map(chr, range(0x3001)))) + "]"
"""A pattern for what `str.split` splits on, in any engine's dialect."""
_TERM = re.compile("[a-z0-9]+")


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def count_words(lines: pa.Table) -> pa.Table:
    counts = pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(lines["text"])))
    pairs = pa.table({"key": counts.field("values"), "value": counts.field("counts")})
    # Unlike str.split, Arrow gives an empty word for the space at either end of a line.
    return pairs.filter(pc.not_equal(pairs["key"], ""))


def median(key: int, values: Iterable[int]) -> Iterator[tuple[int, float]]:
    yield key, float(statistics.median(values))


def postings(folder: str, document: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """Names a document from below the folder, so that an answer holds wherever the data lies."""
    path, text = document
    name = path.removeprefix(folder)
    for term in set(_TERM.findall(text.lower())):
        yield term, name


def posting_list(term: str, names: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    yield term, sorted(names)


def folder_of(files: list[str]) -> str:
    """The deepest folder that holds them all, with its last slash."""
    return os.path.join(os.path.commonpath({os.path.dirname(file) for file in files}), "")
