"""The two jobs that make a segment: one indexes documents, and one merges segments."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

import raymr

from . import segment
from .segment import ENTRIES, FACTS, POSTING, TEXT
from .terms import all_terms, blocks_of

# A block has at most 16,001 terms, so a window has under 2**24.
_WINDOW_BITS = 8
_WINDOW_BLOCKS = 1 << _WINDOW_BITS

Tally = tuple[pa.Array, NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]
"""The distinct terms and, for each term in each block, in order: which, the block, its count."""


def text_of(data: bytes, encoding: str) -> str:
    """A document's text. Raises ValueError, with the reason, if it has none."""
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"it is not {encoding.upper()} text") from None
    if "\0" in text:
        raise ValueError("it is not text")
    return text


def index_job(numbers: Mapping[str, int], encoding: str) -> raymr.Job:
    """Takes pairs of a file and its bytes. `numbers` has each file's document."""
    known = raymr.broadcast(dict(numbers))

    def count_terms(files: pa.Table) -> Iterator[pa.Table]:
        blocks: list[str] = []
        places: list[tuple[int, int]] = []
        facts: dict[int, dict[str, Any]] = {}
        for path, data in zip(files["key"].to_pylist(), files["value"].to_pylist()):
            document = known.value[path]
            facts[document] = {"digest": xxh3_128_hexdigest(data), "length": 0, "problem": None}
            try:
                own = list(blocks_of(text_of(data, encoding)))
            except ValueError as error:
                own, facts[document]["problem"] = [], str(error)
            blocks += own
            places += [(document, number) for number in range(len(own))]
        if blocks:
            yield _entries([segment.text_key(*p) for p in places], list(map(segment.pack, blocks)))
            terms, postings, counts = _postings(blocks, np.array(places, np.int64))
            yield pa.table([terms, postings], schema=ENTRIES)
            for (document, _), count in zip(places, counts):
                facts[document]["length"] += count
        keys = [f"{FACTS}{document:08x}" for document in facts]
        yield _entries(keys, [json.dumps(own).encode() for own in facts.values()])

    return raymr.Job(raymr.batched(count_terms), raymr.batched(join_values), sort=True)


def join_values(entries: pa.Table) -> pa.Table:
    """Each key once, with its values joined. They lie in a row, so only the offsets change."""
    keys, values = (pa.concat_arrays(entries[name].chunks) for name in ENTRIES.names)
    firsts = np.flatnonzero(np.append(True, pc.not_equal(keys[1:], keys[:-1]).to_numpy(False)))
    offsets = _offsets(values)[np.append(firsts, len(keys))]
    return pa.table([keys.take(firsts), _binary(offsets, values.buffers()[2])], schema=ENTRIES)


def merge_job(renumbering: Mapping[str, NDArray[np.int64]]) -> raymr.Job:
    """Takes pairs of a shard and its bytes. A segment's documents get new numbers, or -1 to go."""
    known = raymr.broadcast(dict(renumbering))

    def renumber(shards: pa.Table) -> Iterator[pa.Table]:
        for path, data in zip(shards["key"].to_pylist(), shards["value"]):
            numbers = known.value[os.path.dirname(path)]
            entries = pa.ipc.open_file(pa.py_buffer(data.as_py())).get_batch(0)
            cut = segment.starts_with(entries, TEXT).true_count
            yield _renumbered_text(entries[:cut], numbers)
            yield _renumbered_postings(entries[cut:], numbers)

    return raymr.Job(raymr.batched(renumber), raymr.batched(join_values), sort=True)


def _renumbered_text(entries: pa.RecordBatch, numbers: NDArray[np.int64]) -> pa.Table:
    places = [(numbers[int(k[1:9], 16)], int(k[9:], 16)) for k in entries["key"].to_pylist()]
    kept = [row for row, (document, _) in enumerate(places) if document >= 0]
    keys = [segment.text_key(*places[row]) for row in kept]
    return _entries(keys, entries["value"].take(pa.array(kept, pa.int64())))


def _renumbered_postings(entries: pa.RecordBatch, numbers: NDArray[np.int64]) -> pa.Table:
    offsets, values = _offsets(entries["value"]), entries["value"].buffers()[2]
    postings = np.frombuffer(values[offsets[0] : offsets[-1]], POSTING)
    documents = numbers[postings["document"]]
    kept = postings[documents >= 0]
    kept["document"] = documents[documents >= 0]
    ends = np.append(0, np.cumsum(documents >= 0))[(offsets - offsets[0]) // POSTING.itemsize]
    table = pa.table([entries["key"], _lists(kept, ends)], schema=ENTRIES)
    return table.filter(np.diff(ends) > 0)


def _postings(
    blocks: Sequence[str], places: NDArray[np.int64]
) -> tuple[pa.Array, pa.Array, list[int]]:
    """The distinct terms, the postings of each, and how many terms each block has."""
    documents, lengths, windows = places[:, 0], [], []
    for start in range(0, len(blocks), _WINDOW_BLOCKS):
        terms, counts = all_terms(blocks[start : start + _WINDOW_BLOCKS])
        windows.append(_tally(terms, counts, start))
        lengths += counts.tolist()
    distinct, owners, where, totals = windows[0] if len(windows) == 1 else _joined(windows)
    firsts = _firsts(owners << 32 | documents[where])
    owners, where, totals = owners[firsts], where[firsts], np.add.reduceat(totals, firsts)
    postings = np.empty(len(where), POSTING)
    postings["document"], postings["count"], postings["block"] = (
        documents[where],
        totals,
        places[where, 1],
    )
    ends = np.append(0, np.cumsum(np.bincount(owners, minlength=len(distinct))))
    return distinct, _lists(postings, ends), lengths


def _tally(terms: pa.Array, counts: NDArray[np.intp], start: int) -> Tally:
    """Tallies a window of blocks, which have `counts` terms each and are numbered from `start`."""
    encoded = terms.dictionary_encode()
    # Every occurrence is sorted, so it pays that a term and a block fit in 32 bits.
    packed = encoded.indices.to_numpy().view(np.uint32) << _WINDOW_BITS
    packed |= np.repeat(np.arange(len(counts), dtype=np.uint8), counts)
    packed.sort()
    firsts = _firsts(packed)
    owners, blocks = np.divmod(packed[firsts].astype(np.int64), _WINDOW_BLOCKS)
    return encoded.dictionary, owners, blocks + start, np.diff(firsts, append=len(packed))


def _joined(windows: Sequence[Tally]) -> Tally:
    terms, owners, blocks, counts = zip(*windows)
    encoded = pa.concat_arrays(terms).dictionary_encode()
    numbers = np.split(encoded.indices.to_numpy(), np.cumsum(list(map(len, terms[:-1]))))
    joined = np.concatenate([own[rows] for own, rows in zip(numbers, owners)], dtype=np.int64)
    # With the row in the low bits, a plain sort is stable, and faster than an argsort.
    packed = np.sort(joined << 32 | np.arange(len(joined)))
    order = packed & 0xFFFFFFFF
    return (
        encoded.dictionary,
        packed >> 32,
        np.concatenate(blocks)[order],
        np.concatenate(counts)[order],
    )


def _firsts(numbers: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal numbers starts."""
    new = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=new[1:])
    return np.flatnonzero(new)


def _entries(keys: list[str], values: Any) -> pa.Table:
    return pa.table([pa.array(keys, pa.string()), pa.array(values, pa.binary())], schema=ENTRIES)


def _lists(postings: NDArray[Any], ends: NDArray[Any]) -> pa.Array:
    return _binary(ends * POSTING.itemsize, pa.py_buffer(postings.view(np.uint8)))


def _offsets(values: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)


def _binary(offsets: NDArray[Any], data: pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), data]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
