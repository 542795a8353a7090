"""Finds the terms in text: one at a time for a query, and in bulk for the index."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

RUN = regex.compile(r"[\p{L}\p{M}\p{Nd}]+")
BLOCK = 16_000
"""About how many characters are stored together, which is all that a snippet unpacks."""
_GAP = regex.compile(r"[^\p{L}\p{M}\p{Nd}]")
_ASCII_TERMS = bytes(ord(chr(b).lower()) if b < 128 and chr(b).isalnum() else 0 for b in range(256))


@lru_cache(maxsize=1 << 16)
def normal(run: str) -> str:
    """The term for a run of letters, marks and digits. Folding can undo NFKC, so that is redone."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", run).casefold())


def terms_of(text: str) -> list[str]:
    """The terms of some text, in order."""
    return list(map(normal, RUN.findall(text)))


def blocks_of(text: str) -> Iterator[str]:
    """The text in pieces that cut no term, and end with a line where they can."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + BLOCK, start + 2 * BLOCK) + 1
        if not stop:
            gap = _GAP.search(text, start + BLOCK)
            stop = gap.end() if gap else len(text)
        yield text[start:stop]
        start = stop


def all_terms(blocks: Sequence[str]) -> tuple[pa.Array, NDArray[np.intp]]:
    """What `terms_of` gives for each block, as one column, and how many each block has."""
    parts = [
        block.encode().translate(_ASCII_TERMS)
        if block.isascii()
        else "\0".join(terms_of(block)).encode()
        for block in blocks
    ]
    data = b"\0".join([b"", *parts, b""])
    inside = np.frombuffer(data, np.uint8) != 0
    edges = np.flatnonzero(inside[1:] != inside[:-1])
    offsets = np.zeros(len(edges) // 2 + 1, np.int32)
    np.cumsum(edges[1::2] - edges[::2], out=offsets[1:])
    terms = pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data.translate(None, b"\0"))
    )
    ends = np.searchsorted(edges[::2], np.cumsum([len(part) + 1 for part in parts]))
    return terms, np.diff(ends, prepend=0)
