"""Cuts blocks of bytes into lines and fields, and joins them again, with no loop in Python."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.records.columns import Numbers, string_parts

_LF, _CR = 10, 13


@dataclass(frozen=True)
class Ranges:
    """Ranges of some bytes, in order and not overlapping."""

    data: Numbers
    starts: Numbers
    stops: Numbers

    @classmethod
    def of_lines(cls, block: bytes) -> "Ranges":
        """The lines of a block, without their endings: LF, CRLF or a lone CR."""
        data = np.frombuffer(
            block if block.endswith((b"\n", b"\r")) or not block else block + b"\n", np.uint8
        )
        if b"\r" not in block:
            stops = np.flatnonzero(data == _LF)
            return cls(data, np.concatenate([[0], stops + 1])[:-1], stops)
        returns, feeds = data == _CR, data == _LF
        paired = np.append(returns[:-1] & feeds[1:], False)
        stops = np.flatnonzero(returns | (feeds & ~np.roll(paired, 1)))
        return cls(data, np.concatenate([[0], stops + 1 + paired[stops]])[:-1], stops)

    @classmethod
    def of_column(cls, column: pa.Array) -> "Ranges":
        """The values of a binary column."""
        offsets, data = string_parts(column)
        return cls(
            np.frombuffer(data, np.uint8), offsets[:-1].astype(np.intp), offsets[1:].astype(np.intp)
        )

    @classmethod
    def of_ended(cls, column: pa.Array) -> "Ranges":
        """The lines of a binary column, without the LF that each has."""
        ranges = cls.of_column(column)
        return ranges.between(ranges.starts, ranges.stops - 1)

    def __len__(self) -> int:
        return len(self.starts)

    def find(self, separator: bytes, number: int, overlapping: bool = False) -> Numbers:
        """Where each range has the separator for the `number`th time, or else where it stops."""
        room = max(len(self.data) - len(separator) + 1, 0)
        matches = self.data[:room] == separator[0]
        for shift, byte in enumerate(separator[1:], 1):
            matches &= self.data[shift : shift + room] == byte
        places = np.flatnonzero(matches)
        once_each = number == 1 and len(places) == len(self)
        if not (once_each and (places >= self.starts).all() and (places < self.stops).all()):
            padded, rows = np.append(places, len(self.data)), np.searchsorted(places, self.starts)
            if overlapping or (np.diff(places) >= len(separator)).all():
                rows += number - 1
            else:  # `::` is in `a::::b` three times, and cuts it twice.
                nexts = np.searchsorted(places, padded + len(separator))
                for _ in range(min(number - 1, len(places))):
                    rows = nexts[rows]
            places = padded.take(rows, mode="clip")
        return np.where(places + len(separator) <= self.stops, places, self.stops)

    def between(self, starts: Numbers, stops: Numbers) -> "Ranges":
        """Other ranges of the same bytes."""
        return Ranges(self.data, starts, stops)

    def column(self) -> pa.Array:
        """The ranges as a binary column. Each gap is first a value too, and is then left out."""
        if not len(self):
            return pa.array([], pa.binary())
        offsets = np.empty(2 * len(self), np.int32)
        offsets[::2], offsets[1::2] = self.starts, self.stops
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        both = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
        return pc.take(both, np.arange(0, len(both), 2, dtype=np.int32), boundscheck=False)

    def ended(self) -> pa.Array:
        """Lines as a binary column, each with LF. Most blocks are that column as they stand."""
        nexts = self.stops + 1
        if not (
            len(self)
            and nexts[-1] <= len(self.data)
            and np.array_equal(self.starts[1:], nexts[:-1])
            and (self.data.take(self.stops) == _LF).all()
        ):
            return joined([self.column()], b"")
        offsets = np.concatenate([self.starts, nexts[-1:]], dtype=np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.binary(), len(self), buffers)


@dataclass(frozen=True)
class Cut:
    """Where a line's key ends. A line with too few separators is all key."""

    separator: bytes = b"\t"
    fields: int = 1

    def pairs(self, lines: Ranges) -> tuple[pa.Array, pa.Array]:
        """The keys and the values."""
        ends = lines.find(self.separator, self.fields)
        return lines.between(lines.starts, ends).column(), self._values(lines, ends)

    def rejoined(self, lines: Ranges, separator: bytes) -> tuple[Ranges, pa.Array]:
        """The keys, and each line as its key, this separator, its value and LF."""
        ends = lines.find(self.separator, self.fields)
        keys = lines.between(lines.starts, ends)
        if separator == self.separator and (ends < lines.stops).all():
            return keys, lines.ended()
        return keys, joined([keys.column(), self._values(lines, ends)], separator)

    def _values(self, lines: Ranges, ends: Numbers) -> pa.Array:
        return lines.between(
            np.minimum(ends + len(self.separator), lines.stops), lines.stops
        ).column()


def joined(columns: list[pa.Array], separator: bytes) -> pa.Array:
    """The lines that have these fields, each with its LF."""
    parts = [part for column in columns for part in (column, separator)]
    return pc.binary_join_element_wise(*parts[:-1], b"\n", b"")


def bytes_of(column: pa.Array) -> pa.Buffer:
    """All the values of a binary column, one after the other."""
    return string_parts(column)[1]
