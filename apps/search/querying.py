"""A query: a map from each word to its postings, and a reduce by document."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import raymr

from .snapshot import Snapshot
from .snippets import snippet
from .terms import terms_of

RANKS = ("count", "bm25")
MOST_WORDS = 64
_K1, _B = 1.5, 0.75


@dataclass(frozen=True)
class Query:
    """Some terms, on one version of an index. A document's number runs on through its parts."""

    index: Snapshot
    terms: tuple[str, ...]
    rank: str = "count"
    needs_all: bool = False

    def as_job(self) -> tuple[raymr.Job, raymr.Source]:
        """The same query for `raymr.run`. Give its table to `best`."""
        job = raymr.Job(raymr.batched(self.postings), raymr.batched(self.totals), key="document")
        return job, raymr.from_items([{"word": number} for number in range(len(self.terms))])

    def run(self) -> pa.Table:
        """The map and the reduce, in this process."""
        postings = self.postings(_table(word=np.arange(len(self.terms))))
        order = np.argsort(_numbers(postings["document"]), kind="stable")
        return self.totals(postings.take(_column(order)) if len(self.terms) > 1 else postings)

    def postings(self, words: pa.Table) -> pa.Table:
        """The map: for each word, its documents in order, with what it adds to their scores."""
        return pa.concat_tables([self._postings(word) for word in words["word"].to_pylist()])

    def totals(self, postings: pa.Table) -> pa.Table:
        """The reduce: each document's score, and the count and first block of each word in it."""
        documents, words = _numbers(postings["document"]), _numbers(postings["word"])
        new = np.diff(documents, prepend=-1) != 0
        groups, count = np.cumsum(new) - 1, int(new.sum())
        details = np.zeros((len(self.terms), count), np.int64)
        details[words, groups] = _numbers(postings["detail"])
        scores = np.bincount(groups, _numbers(postings["score"]), count)
        kept = details.all(axis=0) if self.needs_all else slice(None)
        columns = {f"word{number}": own[kept] for number, own in enumerate(details)}
        return _table(document=documents[new][kept], score=scores[kept].astype(float), **columns)

    def best(self, totals: pa.Table, top: int) -> list[dict[str, Any]]:
        """The best documents, ties by name, each with its counts and a snippet."""
        if not len(totals):
            return []
        scores, documents = _numbers(totals["score"]), _numbers(totals["document"])
        least = np.partition(scores, -top)[-top] if len(scores) > top else -math.inf
        rows = np.flatnonzero(scores >= least)
        rows = rows[np.argsort(documents[rows])]
        edges = np.searchsorted(documents[rows], self._starts)
        names = pa.concat_arrays(
            [
                self.index.segment(part)
                .documents.column("name")
                .take(_column(documents[rows[a:b]] - start))
                for part, start, a, b in zip(self.index.parts, self._starts, edges, edges[1:])
            ]
        )
        contest = pa.table({"score": _column(scores[rows]), "name": names})
        order = pc.select_k_unstable(
            contest, min(top, len(rows)), [("score", "descending"), ("name", "ascending")]
        )
        details = [_numbers(totals[f"word{number}"]) for number in range(len(self.terms))]
        return [
            self._hit(
                names[n].as_py(),
                int(documents[rows[n]]),
                scores[rows[n]],
                [int(d[rows[n]]) for d in details],
            )
            for n in order.to_pylist()
        ]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((part.rows for part in self.index.parts), initial=0))

    def _postings(self, word: int) -> pa.Table:
        found = [np.zeros((4, 0), np.int64)]
        for part, start in zip(self.index.parts, self._starts):
            segment = self.index.segment(part)
            if len(own := segment.postings(self.terms[word])):
                own = own[~part.gone[own["document"]]] if part.deleted else own
                own = own.take(np.argsort(own["document"], kind="stable"))
                rows = own["document"].astype(np.int64)
                found.append(
                    np.stack([rows + start, own["count"], own["block"], segment.lengths[rows]])
                )
        documents, counts, blocks, lengths = np.concatenate(found, axis=1)
        scores = counts.astype(float)
        if self.rank == "bm25" and len(documents):
            total = self.index.documents
            usual = sum(part.length for part in self.index.parts) / total
            rarity = math.log(1 + (total - len(documents) + 0.5) / (len(documents) + 0.5))
            scores = rarity * scores / (scores + _K1 * (1 - _B + _B * lengths / usual))
        words = np.full(len(documents), word)
        return _table(document=documents, word=words, score=scores, detail=counts << 16 | blocks)

    def _hit(self, name: str, document: int, score: float, details: list[int]) -> dict[str, Any]:
        number = int(np.searchsorted(self._starts, document, side="right")) - 1
        # The word that is rarest here says most about the document.
        detail, term = min((d, term) for d, term in zip(details, self.terms) if d)
        text = self.index.segment(self.index.parts[number]).block(
            document - self._starts[number], detail & 0xFFFF
        )
        shown, marks = snippet(text, term, self.terms)
        return {
            "document": name,
            "score": int(score) if self.rank == "count" else float(score),
            "counts": {term: detail >> 16 for term, detail in zip(self.terms, details)},
            "snippet": shown,
            "highlights": marks,
        }


def search(
    folder: str, words: Sequence[str], rank: str = "count", needs_all: bool = False, top: int = 10
) -> list[dict[str, Any]]:
    """The best documents for some words."""
    terms = tuple(dict.fromkeys(terms_of(" ".join(words))))
    if not 0 < len(terms) <= MOST_WORDS:
        raise raymr.UsageError(f"A query needs 1 to {MOST_WORDS} words of letters or digits.")
    if rank not in RANKS or top < 1:
        raise raymr.UsageError(f"The rank is {' or '.join(RANKS)}, and top is 1 or more.")
    while True:
        query = Query(Snapshot.of(folder), terms, rank, needs_all)
        try:
            return query.best(query.run(), top)
        except (OSError, pa.ArrowException) as error:
            # A merge may have removed a segment since the manifest was read.
            if Snapshot.of(folder) == query.index:
                raise raymr.InputError(f"The index {folder} is damaged: {error}") from None


def _table(**columns: NDArray[Any]) -> pa.Table:
    return pa.Table.from_arrays(list(map(_column, columns.values())), list(columns))


def _column(numbers: NDArray[Any]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than all the rest of a query."""
    kind, data = pa.from_numpy_dtype(numbers.dtype), pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(kind, len(numbers), [None, data])


def _numbers(column: pa.ChunkedArray) -> NDArray[Any]:
    kind = float if pa.types.is_floating(column.type) else np.int64
    chunks = [
        np.frombuffer(c.buffers()[1], kind, len(c), 8 * c.offset) for c in column.chunks if len(c)
    ]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.zeros(0, kind), *chunks])
