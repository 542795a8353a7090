"""Finds the rows that have equal keys, without sorting them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers
from raymr.shuffle.equality import Slots, slots_of
from raymr.shuffle.ordering import digits, stable_argsort


class Groups:
    """The groups of a table, in no particular order.

    Each row has a slot, which it shares with the rows equal to it. Slots may be unused, so that
    integers in a narrow range can be their own slots and need no hash table.
    """

    def __init__(self, slots: Numbers, size: int, firsts: Numbers | None = None) -> None:
        """`firsts`, if known, has each group's first row, in the order of their slots."""
        self._slots, self._size, self._firsts = slots, size, firsts
        self._least: int | None = None
        """The key in slot 0, where the keys are integers and their slots follow from them."""

    @classmethod
    def by(cls, keys: Sequence[pa.Array]) -> "Groups":
        """The groups of equal keys."""
        slots = Slots(np.zeros(len(keys[0]), np.intp), 1)
        for column in keys if len(keys[0]) else ():
            for digit in digits(column):
                more = slots_of(digit)
                slots = slots_of(slots.rows * more.size + more.rows) if slots.size > 1 else more
        if slots.are_firsts:
            firsts = np.flatnonzero(slots.rows == np.arange(len(slots.rows)))
            return cls(slots.rows, slots.size, firsts)
        groups = cls(slots.rows, slots.size)
        if len(keys) == 1 and pa.types.is_integer(keys[0].type) and not keys[0].null_count:
            groups._least = keys[0][0].as_py() - int(slots.rows[0]) if len(keys[0]) else None
        return groups

    @classmethod
    def from_starts(cls, starts: Numbers, length: int) -> "Groups":
        """The groups of a sorted table, in its order."""
        sizes = np.diff(starts, append=length)
        return cls(np.repeat(np.arange(len(starts)), sizes), len(starts), starts)

    def __len__(self) -> int:
        return len(self._used)

    @property
    def firsts(self) -> Numbers:
        """The first row of each group."""
        if self._firsts is None:
            firsts = np.empty(self._size, np.int32)
            # Where an index repeats, NumPy keeps the last value, so the rows go in backwards.
            firsts[self._slots[::-1]] = np.arange(len(self._slots) - 1, -1, -1, dtype=np.int32)
            self._firsts = firsts[self._used]
        return self._firsts

    def keys(self, column: pa.Array) -> pa.Array:
        """Each group's first value, in a column that it was grouped by."""
        if self._least is None:
            return column.take(self.firsts)
        kind = column.to_numpy().dtype
        return pa.array(self._used.astype(kind) + kind.type(self._least))

    @cached_property
    def sizes(self) -> Numbers:
        """How many rows each group has."""
        if self._firsts is None:
            return self._slot_sizes[self._used]
        return np.bincount(self.ids, minlength=len(self))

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

    @cached_property
    def _used(self) -> Numbers:
        if self._firsts is None:
            return np.flatnonzero(self._slot_sizes > 0)
        return self._slots.take(self._firsts)

    @cached_property
    def _slot_sizes(self) -> Numbers:
        sizes = np.zeros(self._size, np.int32)
        np.add.at(sizes, self._slots, np.int32(1))
        return sizes
