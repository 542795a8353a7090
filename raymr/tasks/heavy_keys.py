"""Estimates which keys have the most records, from a sample of what one map shuffles."""

import numpy as np
import pyarrow as pa

from raymr.errors import show
from raymr.records.columns import to_python
from raymr.records.tables import concat_columns
from raymr.shuffle.grouping import Groups

_MOST_SAMPLES, _MOST_BYTES = 2048, 1 << 20
_MOST_KEYS = 8
_LEAST_HITS = 4
_GOLDEN = 0.6180339887498949


class KeySample:
    """About one key in every `stride`, which doubles whenever the sample is full."""

    def __init__(self) -> None:
        self._columns: list[pa.Array] = []
        self._stride, self.seen, self._held, self._bytes = 1, 0, 0, 0

    def add(self, keys: pa.Array) -> None:
        """Takes in a batch's keys."""
        while self._held + len(keys) // self._stride > _MOST_SAMPLES or self._bytes > _MOST_BYTES:
            self._halve()
        before, self.seen = self.seen, self.seen + len(keys)
        blocks = np.arange(before // self._stride, -(-self.seen // self._stride))
        # An even stride would keep meeting the same key where keys come in turn.
        rows = ((blocks + blocks * _GOLDEN % 1) * self._stride).astype(np.intp) - before
        if len(rows := rows[(rows >= 0) & (rows < len(keys))]):
            self._columns.append(taken := keys.take(rows))
            self._held, self._bytes = self._held + len(taken), self._bytes + taken.nbytes

    def heaviest(self) -> tuple[tuple[str, int], ...]:
        """The keys that came most often, as text, each with about how often."""
        if not self._held:
            return ()
        groups = Groups.by([keys := concat_columns(self._columns)])
        hits = np.bincount(groups.ids)
        top = np.argsort(-hits, kind="stable")[:_MOST_KEYS]
        top = top[hits[top] >= min(_LEAST_HITS, self._stride)]
        shown = map(show, to_python(keys.take(groups.firsts[top])))
        return tuple(zip(shown, (hits[top] * self.seen // self._held).tolist()))

    def _halve(self) -> None:
        self._stride *= 2
        if self._columns:
            pairs = np.arange(self._held // 2)
            kept = concat_columns(self._columns).take(2 * pairs + (pairs * _GOLDEN % 1 > 0.5))
            self._columns, self._held, self._bytes = [kept], len(kept), kept.nbytes
        if not self._held:
            self._columns, self._bytes = [], 0
