"""Merges sorted runs, a table at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers
from raymr.records.tables import concat
from raymr.shuffle.ordering import Ordering


class _Head:
    """The rows of one run that are in memory."""

    def __init__(self, run: Iterator[pa.RecordBatch], ordering: Ordering) -> None:
        self._run, self._ordering = run, ordering
        self._tables: list[pa.RecordBatch] = []
        self.last = b""
        self._first = b""

    def fill(self) -> bool:
        """Holds a whole chunk ahead, so that each round takes about a chunk from every run."""
        while len(self._tables) < 2 and (table := next(self._run, None)) is not None:
            if not self._tables:
                self._first = self._ordering.code_at(table, 0)
            self._tables.append(table)
            self.last = self._ordering.code_at(table, table.num_rows - 1)
        return bool(self._tables)

    def take(self, bound: bytes, inclusive: bool) -> Iterator[pa.RecordBatch]:
        """Gives up the rows before `bound`."""
        search = bisect_right if inclusive else bisect_left
        while self._tables and search([self._first], bound):
            table = self._tables.pop(0)
            rows, code = range(table.num_rows), self._ordering.coder(table)
            whole = search([code(rows[-1])], bound)
            count = len(rows) if whole else search(rows, bound, key=code)
            yield table.slice(0, count)
            if not whole:
                self._tables.insert(0, table.slice(count))
            if self._tables:
                self._first = self._ordering.code_at(self._tables[0], 0)


def merge(
    runs: Sequence[Iterator[pa.RecordBatch]], ordering: Ordering
) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
    """Tables, each with the order of its rows. Of equal rows, an earlier run's come first."""
    heads = [_Head(run, ordering) for run in runs]
    while heads := [head for head in heads if head.fill()]:
        bound, owner = min((head.last, index) for index, head in enumerate(heads))
        # The owner may have more rows equal to the bound, so later runs must keep theirs.
        parts = [list(head.take(bound, index <= owner)) for index, head in enumerate(heads)]
        table = concat([piece for part in parts for piece in part])
        alone = sum(map(bool, parts)) == 1
        del parts
        yield table, np.arange(table.num_rows) if alone else ordering.indices(table)
