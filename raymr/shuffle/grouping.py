"""Finds the rows that have equal keys, without sorting them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers, string_parts
from raymr.shuffle.hashing import ODD
from raymr.shuffle.ordering import digits, stable_argsort
from raymr.shuffle.strings import LONGEST_SHORT, short_words

_LONG = 2**64 - 1
"""A second word that no short string has."""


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


def _slots(digit: Numbers | pa.Array) -> tuple[Numbers, int]:
    if isinstance(digit, np.ndarray):
        low, high = digit.min(), digit.max()
        if 0 <= low <= high < 2 * len(digit):
            return digit.astype(np.intp, copy=False), int(high) + 1
        if (size := int(high) - int(low) + 1) <= 2 * len(digit):
            return digit.astype(np.intp, copy=False) - low.astype(np.intp), size
        return _first_equal_rows(digit.astype(np.uint64).reshape(-1, 1)), len(digit)
    if string_parts(digit)[1].size > LONGEST_SHORT * len(digit):
        encoded = digit.dictionary_encode()
        return encoded.indices.to_numpy().astype(np.intp), len(encoded.dictionary)
    words, long = short_words(digit)
    words[long, 0], words[long, 1] = digit.take(long).dictionary_encode().indices.to_numpy(), _LONG
    return _first_equal_rows(words), len(digit)


def _first_equal_rows(words: Numbers) -> Numbers:
    """For each row of one or two words, the first row equal to it.

    Every row writes its number into a hash table, last row first, and reads back who is there.
    Those that find another key go round again with another hash. NumPy's gathers wait for many
    cache misses at once, which makes this up to three times as fast as Arrow's hash table.
    """
    firsts, rows, factor = np.zeros(0, np.intp), np.zeros(0, np.intp), ODD
    while len(words):
        cells = words[:, 0] * np.uint64(factor)
        cells ^= cells >> 32
        if words.shape[1] > 1:
            cells += words[:, 1]
        cells *= np.uint64(factor)
        cells >>= 64 - (bits := len(words).bit_length())
        table = np.empty(1 << bits, np.int32)
        table[cells.view(np.int64)[::-1]] = np.arange(len(words) - 1, -1, -1, dtype=np.int32)
        found = table.take(cells.view(np.int64))
        del cells, table
        others = np.flatnonzero((words.take(found, axis=0) != words).view(f"u{words.shape[1]}"))
        if len(firsts):
            firsts[rows], rows = rows[found], rows[others]
        else:
            firsts, rows = found.astype(np.intp), others
        words, factor = words.take(others, axis=0), (factor * ODD + 2) % 2**64
    return firsts
