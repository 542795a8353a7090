"""Hadoop's partitioners and comparators, on whole columns of keys."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import UsageError
from raymr.job import ColumnPartitioner
from raymr.records.columns import Numbers, string_parts, to_column
from raymr.records.tables import slices, table_of
from raymr.shuffle.folds import EXACT
from raymr.streaming.lines import Ranges

_SPEC = re.compile(r"(\d{1,9})(?:\.(\d{1,9}))?([nr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([nr]*))?")
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")
_INVERSE_OF_31 = pow(31, -1, 2**32)
_EXACT_FLOAT_DIGITS = 15
_HASHED_AT_ONCE = 256 << 10
"""Hashing takes some 20 bytes of memory for each byte of the keys."""


@dataclass(frozen=True)
class Spec:
    """One `-k` option. Fields and characters count from 1, and an end of 0 is the last."""

    field: int = 1
    character: int = 1
    end_field: int = 0
    end_character: int = 0
    numeric: bool = False
    reverse: bool = False


def parse_specs(name: str, options: str) -> tuple[Spec, ...]:
    """The specs in a property such as `-k2,2nr -k1,1`."""
    specs, flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        match = _SPEC.fullmatch(word[2:]) if word.startswith("-k") else None
        if match and int(match[1]) and int(match[2] or 1):
            own = match[3] + (match[6] or "")
            ends = int(match[4] or 0), int(match[5] or 0)
            specs.append(Spec(int(match[1]), int(match[2] or 1), *ends, "n" in own, "r" in own))
        elif word in ("-n", "-r", "-nr"):
            flags += word
        else:
            raise UsageError(f"{name} takes options such as -k2,2nr, -n and -r, not {word}.")
    overall = {"numeric": "n" in flags, "reverse": "r" in flags}
    specs = specs or [Spec()] * bool(options)
    return tuple(s if s.numeric or s.reverse else replace(s, **overall) for s in specs)


@dataclass(frozen=True)
class Fields:
    """Some parts of each key."""

    specs: tuple[Spec, ...]
    separator: bytes

    def part(self, keys: Ranges, spec: Spec) -> tuple[Ranges, Numbers]:
        """What a spec picks from each key, and which keys are too short to have it."""
        starts = self._start(keys, spec.field) + spec.character - 1
        stops = keys.stops
        if spec.end_field and spec.end_character:
            stops = np.minimum(self._start(keys, spec.end_field) + spec.end_character, stops)
        elif spec.end_field:
            stops = np.minimum(self._stop(keys, spec.end_field), stops)
        missing, starts = starts >= keys.stops, np.minimum(starts, keys.stops)
        return keys.between(starts, np.maximum(starts, stops)), missing

    def sort_columns(self, keys: Ranges) -> list[pa.Array]:
        """Columns that sort upwards as KeyFieldBasedComparator sorts the keys."""
        columns = []
        for spec in self.specs or [Spec()]:
            part, missing = self.part(keys, spec)
            texts, sign = part.column(), -1 if spec.reverse else 1
            columns.append(pa.array(missing.astype(np.int8) * -sign))
            if spec.numeric:
                columns += _numbers(texts, sign)
            else:
                columns.append(_inverted(texts) if spec.reverse else texts)
        return columns

    def _start(self, keys: Ranges, field: int) -> Numbers:
        return keys.starts if field == 1 else self._stop(keys, field - 1) + len(self.separator)

    def _stop(self, keys: Ranges, field: int) -> Numbers:
        # Hadoop steps over one byte of a separator when it measures fields, and over all of it
        # when it adds them up. The drift decides which part a key goes to, so it is kept.
        drift = (field - 1) * (len(self.separator) - 1)
        return keys.find(self.separator, field, overlapping=True) + drift


@dataclass(frozen=True)
class Partitioner(ColumnPartitioner):
    """HashPartitioner or, with fields, KeyFieldBasedPartitioner."""

    fields: Fields | None

    def of(self, keys: pa.Array, partitions: int) -> Numbers:
        if pa.types.is_struct(keys.type):  # A key that sorts by its parts ends with its partition.
            return np.asarray(keys.flatten()[-1].to_numpy())
        pieces = slices(table_of({"key": keys}, 0), _HASHED_AT_ONCE)
        hashes = np.concatenate([self._hashes(piece.column(0)) for piece in pieces])
        return np.asarray((hashes & 0x7FFFFFFF) % partitions)

    def _hashes(self, keys: pa.Array) -> Numbers:
        if self.fields is not None:
            return _hash_fields(self.fields, keys)
        if pa.types.is_integer(keys.type):  # Unlike a Long, a LongWritable drops its high half.
            return np.asarray(keys.to_numpy().astype(np.uint32))
        return _fold(Ranges.of_column(keys), np.ones(len(keys), np.uint32))


def _hash_fields(fields: Fields, keys: pa.Array) -> Numbers:
    """This partitioner goes through Java's strings, which are UTF-16 and hold no bad bytes."""
    hashes = np.zeros(len(keys), np.uint32)
    try:
        texts = keys.cast(pa.string())
    except pa.ArrowInvalid:
        # An encoded surrogate is one bad character to Java, and three to Python.
        marked = (_SURROGATE.sub(b"\xff", key) for key in keys.to_pylist())
        texts = to_column([key.decode("utf-8", "replace") for key in marked])
    ranges = Ranges.of_column(texts)
    for spec in fields.specs:
        hashes = _fold(fields.part(ranges, spec)[0], hashes)
    if fields.specs:
        return hashes
    # A byte that starts a character stands for one unit of UTF-16, or for two if it has 4 bytes.
    data = ranges.data
    units = np.concatenate([[0], np.cumsum((data & 0xC0 != 0x80).astype(np.intp) + (data >= 0xF0))])
    wide = np.frombuffer(data.tobytes().decode().encode("utf-16-le"), np.uint16)
    return _fold(Ranges(wide, units[ranges.starts], units[ranges.stops]), hashes)


def _fold(ranges: Ranges, hashes: Numbers) -> Numbers:
    """Java's `hash = 31 * hash + unit` over each range, as a difference of two running sums."""
    units = ranges.data.view(np.int8) if ranges.data.itemsize == 1 else ranges.data
    ups, downs = (_powers(factor, len(units) + 1) for factor in (31, _INVERSE_OF_31))
    sums = np.zeros(len(units) + 1, np.uint32)
    np.cumsum(units.astype(np.uint32) * downs[1:], dtype=np.uint32, out=sums[1:])
    own = (sums[ranges.stops] - sums[ranges.starts]) * ups[ranges.stops]
    return np.asarray(hashes * ups[ranges.stops - ranges.starts] + own)


def _powers(factor: int, count: int) -> Numbers:
    """The powers of a number from 1 on, in 32 bits. Doubling beats a running product."""
    powers, done = np.ones(count, np.uint32), 1
    while (more := min(done, count - done)) > 0:
        np.multiply(powers[:more], np.uint32(pow(factor, done, 2**32)), out=powers[done:][:more])
        done += more
    return powers


def _numbers(texts: pa.Array, sign: int) -> list[pa.Array]:
    """The number at the start of each text, or 0: as a float, and what that has rounded away."""
    parts = pc.extract_regex(
        texts, r"^(?P<sign>-?)(?P<whole>[0-9]*)(?P<rest>(?:\.[0-9]*)?)"
    ).flatten()
    digits = pc.binary_join_element_wise(parts[0], b"0", *parts[1:], b"").view(pa.string())
    floats = digits.cast(pa.float64()).to_numpy()
    errors: list[Decimal | int] = [0] * len(texts)
    long = np.flatnonzero(pc.binary_length(digits).to_numpy() > _EXACT_FLOAT_DIGITS + 1)
    for row, text in zip(long.tolist(), digits.take(long).to_pylist()):
        rounded = Decimal(repr(float(floats[row])))
        error = EXACT.subtract(Decimal(text), rounded if rounded.is_finite() else 0)
        errors[row] = EXACT.multiply(sign, error) or 0
    return [pa.array(sign * floats), to_column(errors)]


def _inverted(texts: pa.Array) -> pa.Array:
    """Bytes that sort the other way, as a key code does."""
    ended = pc.binary_join_element_wise(pc.replace_substring(texts, b"\0", b"\0\1"), b"\0\0", b"")
    offsets, data = string_parts(ended)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(~np.frombuffer(data, np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers)
