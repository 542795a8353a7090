"""The user code of the workloads, written once so that every engine runs the same lines."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def count_words(lines: pa.Table) -> pa.Table:
    counts = pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(lines["text"])))
    pairs = pa.table({"key": counts.field("values"), "value": counts.field("counts")})
    # Unlike str.split, Arrow gives an empty word for the space at either end of a line.
    return pairs.filter(pc.not_equal(pairs["key"], ""))
