"""Finds the rows that have equal keys, without sorting them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers
from raymr.shuffle.equality import slots_of
from raymr.shuffle.ordering import digits, stable_argsort


class Groups:
    """The groups of a table, in no particular order.

    Each row has a slot, which it shares with the rows equal to it. Slots may be unused, so that
    integers in a narrow range can be their own slots and need no hash table.
    """

    def __init__(self, slots: Numbers, size: int) -> None:
        self._slots, self._size = slots, size
        firsts = np.full(size, len(slots), np.int32)
        # Where an index repeats, NumPy keeps the last value, so the rows go in backwards.
        firsts[slots[::-1]] = np.arange(len(slots) - 1, -1, -1, dtype=np.int32)
        self._used = np.flatnonzero(firsts < len(slots))
        self.firsts: Numbers = firsts[self._used]
        """The first row of each group."""

    @classmethod
    def by(cls, keys: Sequence[pa.Array]) -> "Groups":
        """The groups of equal keys."""
        slots, size = np.zeros(len(keys[0]), np.intp), 1
        for column in keys if len(slots) else ():
            for digit in digits(column):
                more, count = slots_of(digit)
                slots, size = slots_of(slots * count + more) if size > 1 else (more, count)
        return cls(slots, size)

    @classmethod
    def from_starts(cls, starts: Numbers, length: int) -> "Groups":
        """The groups of a sorted table, in its order."""
        return cls(np.repeat(np.arange(len(starts)), np.diff(starts, append=length)), len(starts))

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def ids(self) -> Numbers:
        """The group of each row."""
        if len(self) == self._size:
            return self._slots
        ids = np.empty(self._size, np.intp)
        ids[self._used] = np.arange(len(self))
        return np.asarray(ids.take(self._slots))

    def gathered(self) -> Numbers:
        """The rows group by group, in input order within each."""
        return stable_argsort(self._slots)

    def fold(self, operation: np.ufunc, values: Numbers, start: Any) -> Numbers:
        """Folds each group's values into one."""
        # Totals for few groups among many slots would each have a cache line to themselves.
        sparse = 2 * len(self) < self._size
        totals = np.full(len(self) if sparse else self._size, start, values.dtype)
        with np.errstate(all="ignore"):
            operation.at(totals, self.ids if sparse else self._slots, values)
        return totals if len(totals) == len(self) else totals[self._used]
