"""Reads the first bytes of each string as integers, which NumPy sorts and compares quickly."""

import numpy as np
import pyarrow as pa

from raymr.records.columns import Numbers, string_parts

LONGEST_SHORT = 15
"""A short string fits in two words, with its length in the last byte."""
_FIRST_BYTES = {size: np.tril(np.full((size + 1, size), 255, np.uint8), -1) for size in (8, 16)}


def prefixes(column: pa.Array) -> Numbers:
    """The first 8 bytes of each string, as a number that sorts as they do."""
    return _heads(column, 8)[0].view(">u8").reshape(-1).astype(np.uint64)


def short_words(column: pa.Array) -> tuple[Numbers, Numbers]:
    """Two words for each string, equal only for equal short ones; and the rows of the long ones."""
    heads, lengths = _heads(column, 16)
    heads[:, LONGEST_SHORT] = lengths
    return heads.view("<u8"), np.flatnonzero(lengths > LONGEST_SHORT)


def short_word_pair(data: bytes) -> tuple[int, int]:
    """What `short_words` gives for one short string."""
    return int.from_bytes(data[:8], "little"), int.from_bytes(data[8:], "little") | len(data) << 56


def _heads(column: pa.Array, size: int) -> tuple[Numbers, Numbers]:
    """The first bytes of each string, padded with zeros, and its length."""
    offsets, data = string_parts(column)
    padded = np.empty(data.size + size, np.uint8)
    padded[: data.size] = np.frombuffer(data, np.uint8)
    windows: Numbers = np.ndarray((data.size + 1,), f"V{size}", padded, strides=(1,))
    heads, lengths = windows[offsets[:-1]].view(np.uint8).reshape(-1, size), np.diff(offsets)
    heads &= _FIRST_BYTES[size].take(lengths, axis=0, mode="clip")
    return heads, lengths
