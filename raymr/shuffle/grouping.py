"""Finds the rows that have equal keys, without sorting them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers
from raymr.shuffle.ordering import digits, stable_argsort


class Groups:
    """The groups of a table, in no particular order.

    Each row has a slot, which it shares with the rows equal to it. Slots may be unused, so that
    integers in a narrow range can be their own slots and need no hash table.
    """

    def __init__(self, slots: Numbers, size: int) -> None:
        self._slots, self._size = slots, size
        firsts = np.full(size, len(slots), np.int32)
        np.minimum.at(firsts, slots, np.arange(len(slots), dtype=np.int32))
        self._used = np.flatnonzero(firsts < len(slots))
        self.firsts: Numbers = firsts[self._used]
        """The first row of each group."""

    @classmethod
    def by(cls, keys: Sequence[pa.Array]) -> "Groups":
        """The groups of equal keys."""
        slots, size = np.zeros(len(keys[0]), np.intp), 1
        for column in keys if len(slots) else ():
            for digit in digits(column):
                more, count = _slots(digit)
                slots, size = _slots(slots * count + more) if size > 1 else (more, count)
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
        return np.asarray(ids[self._slots])

    def gathered(self) -> Numbers:
        """The rows group by group, in input order within each."""
        return stable_argsort(self._slots)

    def fold(self, operation: np.ufunc, values: Numbers, start: Any) -> Numbers:
        """Folds each group's values into one."""
        totals = np.full(self._size, start, values.dtype)
        with np.errstate(all="ignore"):
            operation.at(totals, self._slots, values)
        return totals if len(self) == self._size else totals[self._used]


def _slots(digit: Numbers | pa.Array) -> tuple[Numbers, int]:
    if isinstance(digit, np.ndarray):
        low = digit.min()
        if (size := int(digit.max()) - int(low) + 1) <= 2 * len(digit):
            return digit.astype(np.intp, copy=False) - low.astype(np.intp), size
        digit = pa.array(digit)
    encoded = digit.dictionary_encode()
    return encoded.indices.to_numpy().astype(np.intp), len(encoded.dictionary)
