"""`-reducer aggregate`: each key names how its values are folded, as in `LongValueSum:whale`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.errors import JobError, show
from raymr.records.columns import PICKLED, Numbers, to_column, to_python
from raymr.records.tables import concat
from raymr.shuffle import folds
from raymr.shuffle.grouping import Groups
from raymr.shuffle.ordering import Ordering, sort_indices, stable_argsort
from raymr.shuffle.slabs import slabs
from raymr.streaming.lines import Cut, Ranges, bytes_of, joined
from raymr.tasks.task import Task

_BY_KEY = Ordering((("key", False),))
_LONG = r"^[-+]?[0-9]{1,100}$"
_DOUBLE = (
    r"^[\x00- ]*[-+]?(NaN|Infinity|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?[dDfF]?)[\x00- ]*$"
)
_SAFE_LONG_DIGITS = 18

Folded = tuple[Numbers, pa.Array]
"""The values to print, after the row that has the key of each."""


@dataclass(frozen=True)
class Aggregate:
    """Hadoop's ValueAggregatorReducer or, if it `combines`, its ValueAggregatorCombiner."""

    combines: bool
    cut: Cut = field(default_factory=Cut)

    def filter(
        self,
        task: Task,
        role: str,
        feed: Iterable[Any],
        properties: dict[str, str] | None = None,
        where: str = "",
    ) -> Iterator[bytes]:
        """Blocks of the lines that it prints for blocks of sorted lines."""
        blocks = (self.cut.pairs(Ranges.of_lines(bytes(block))) for block in feed if len(block))
        held: list[pa.RecordBatch] = []
        rows = most = 0
        for slab in slabs((_table(*block) for block in blocks), _BY_KEY):
            last = int(slab.starts[-1])
            if last or (held and not slab.continues):
                yield self._printed([*held, slab.table.slice(0, last)])
                held, rows, most = [], 0, 0
            held.append(slab.table.slice(last))
            rows += held[-1].num_rows
            # The last key may go on for ever. Waiting until it doubles keeps the work linear.
            if len(held) > 1 and rows > most:
                held = [_fold(concat(held), combines=True)]
                rows, most = held[0].num_rows, 2 * held[0].num_rows
        if held:
            yield self._printed(held)

    def _printed(self, tables: list[pa.RecordBatch]) -> bytes:
        folded = _fold(concat(tables), self.combines)
        return bytes(bytes_of(joined(folded.columns, self.cut.separator)))


@dataclass(frozen=True)
class _Rows:
    """Whole groups of one type."""

    keys: pa.Array
    values: pa.Array
    groups: Groups
    combines: bool

    def longs(self, texts: pa.Array) -> pa.Array:
        texts = pc.utf8_ltrim(self._checked(texts, _LONG, "whole numbers"), "+")
        if pc.max(pc.binary_length(texts)).as_py() <= _SAFE_LONG_DIGITS:
            return texts.cast(pa.int64())
        return to_column(list(map(int, texts.to_pylist())))

    def doubles(self) -> pa.Array:
        texts = self._checked(self.values, _DOUBLE, "numbers")
        return pc.ascii_trim(texts, bytes(range(33)).decode() + "+dDfF").cast(pa.float64())

    def _checked(self, texts: pa.Array, pattern: str, what: str) -> pa.Array:
        if (row := pc.index(pc.match_substring_regex(texts, pattern), False).as_py()) >= 0:
            key, text = _shown(self.keys[row]), _shown(texts[row])
            raise JobError(f"The aggregate key {key} takes {what}, not {text}.")
        return texts.view(pa.string())


def _fold(table: pa.RecordBatch, combines: bool) -> pa.RecordBatch:
    """What whole groups come to, in their order. A combiner's keys keep their type."""
    keys, values = table.columns
    starts = _BY_KEY.starts(table)
    sizes = np.diff(starts, append=len(keys))
    types, names = Cut(b":").pairs(Ranges.of_column(distinct := keys.take(starts)))
    known = pa.array([name.lower() for name in _TYPES])
    # Only ASCII is looked at, so the view is safe for bytes that are not UTF-8.
    kinds = pc.index_in(pc.ascii_lower(types.view(pa.string())), known)
    if (bad := pc.index(pc.or_(kinds.is_null(), pc.equal(types, distinct)), True).as_py()) >= 0:
        raise JobError(
            f"The aggregate key {_shown(distinct[bad])} does not start with a type and a colon. "
            f"The types are {', '.join(_TYPES)}."
        )
    kinds, owners, texts = kinds.to_numpy(), [], []
    for kind, fold in enumerate(_TYPES.values()):
        if (own := kinds == kind).any():
            mask, numbers = np.repeat(own, sizes), np.flatnonzero(own)
            groups = Groups(np.repeat(np.arange(len(numbers)), sizes[own]), len(numbers))
            rows, text = fold(_Rows(keys.filter(mask), values.filter(mask), groups, combines))
            owners.append(numbers[groups.ids[rows]])
            texts.append(text)
    order = stable_argsort(owner := np.concatenate(owners))
    return _table(
        (distinct if combines else names).take(owner[order]), pa.concat_arrays(texts).take(order)
    )


def _long_sum(rows: _Rows) -> Folded:
    return rows.groups.firsts, _long_texts(folds.add(rows.longs(rows.values), rows.groups))


def _double_sum(rows: _Rows) -> Folded:
    return rows.groups.firsts, _double_texts(folds.add(rows.doubles(), rows.groups).to_numpy())


def _long_extreme(rows: _Rows, largest: bool) -> Folded:
    found = folds.least(rows.longs(rows.values), rows.groups, largest)
    return rows.groups.firsts, _long_texts(found)


def _string_extreme(rows: _Rows, largest: bool) -> Folded:
    return rows.groups.firsts, folds.least(rows.values, rows.groups, largest)


def _unique_count(rows: _Rows) -> Folded:
    firsts = np.sort(Groups.by([pa.array(rows.groups.ids), rows.values]).firsts)
    if rows.combines:
        return firsts, rows.values.take(firsts)
    return rows.groups.firsts, _long_texts(pa.array(np.bincount(rows.groups.ids[firsts])))


def _histogram(rows: _Rows) -> Folded:
    """A value may end in a tab and the number of times that it came."""
    counted = pc.match_substring(rows.values, b"\t")
    whole = pc.if_else(counted, rows.values, pc.binary_join_element_wise(rows.values, b"1", b"\t"))
    parts = pc.split_pattern(whole, b"\t", max_splits=1, reverse=True)
    items, times = pc.list_element(parts, 0), pc.list_element(parts, 1)
    bins = Groups.by([pa.array(rows.groups.ids), items])
    counts = folds.add(rows.longs(times), bins)
    if rows.combines:
        lines = pc.binary_join_element_wise(items.take(bins.firsts), _long_texts(counts), b"\t")
        return bins.firsts, lines
    owners = rows.groups.ids[bins.firsts]
    order = sort_indices([(pa.array(owners), False), (counts, False)], len(owners))
    return rows.groups.firsts, _report(counts.take(order), Groups(owners[order], len(rows.groups)))


def _report(counts: pa.Array, groups: Groups) -> pa.Array:
    """The number of each group's sorted counts, their least, median, most, mean and deviation."""
    sizes = np.bincount(groups.ids)
    means = _floats(folds.add(counts, groups)) / sizes
    squares = groups.fold(np.add, (_floats(counts) - means[groups.ids]) ** 2, 0)
    picks = [counts.take(groups.firsts + place) for place in (0, sizes // 2, sizes - 1)]
    return pc.binary_join_element_wise(
        *map(_long_texts, [pa.array(sizes), *picks]),
        *map(_double_texts, [means, np.sqrt(squares / sizes)]),
        b"\t",
    )


_TYPES: dict[str, Callable[[_Rows], Folded]] = {
    "LongValueSum": _long_sum,
    "DoubleValueSum": _double_sum,
    "LongValueMax": partial(_long_extreme, largest=True),
    "LongValueMin": partial(_long_extreme, largest=False),
    "StringValueMax": partial(_string_extreme, largest=True),
    "StringValueMin": partial(_string_extreme, largest=False),
    "UniqValueCount": _unique_count,
    "ValueHistogram": _histogram,
}


def _floats(longs: pa.Array) -> Numbers:
    return np.array(to_python(longs) if longs.type == PICKLED else longs, np.float64)


def _long_texts(longs: pa.Array) -> pa.Array:
    if longs.type == PICKLED:
        return pa.array([b"%d" % number for number in to_python(longs)], pa.binary())
    return longs.cast(pa.string()).view(pa.binary())


def _double_texts(doubles: Numbers) -> pa.Array:
    """As Java prints them: with a point, and with an exponent outside 0.001 to 10 million."""
    texts = pc.replace_substring_regex(pa.array(doubles).cast(pa.string()), r"^(-?\d+)$", r"\1.0")
    sizes = np.abs(doubles)
    far = ~((sizes >= 1e-3) & (sizes < 1e7) | (sizes == 0))
    others = pa.array(list(map(_scientific, doubles[far].tolist())), pa.string())
    return pc.replace_with_mask(texts, pa.array(far), others).view(pa.binary())


def _scientific(double: float) -> str:
    if not np.isfinite(double):
        return str(double).replace("inf", "Infinity").replace("nan", "NaN")
    digits, exponent = np.format_float_scientific(double, min_digits=1).split("e")
    return f"{digits}E{int(exponent)}"


def _table(keys: pa.Array, values: pa.Array) -> pa.RecordBatch:
    return pa.record_batch({"key": keys, "value": values})


def _shown(text: pa.Scalar) -> str:
    return show(text.as_py().decode("utf-8", "replace"))
