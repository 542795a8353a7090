"""Keys, values and Arrow columns for property tests, and plain Python to compare them by."""

import datetime as dt
import enum
import math
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

Point = namedtuple("Point", "x y")
ZONES = [dt.UTC, dt.timezone(dt.timedelta(hours=2))]


@dataclass
class Thing:
    content: object


class Colour(enum.StrEnum):
    RED = "a"


def exact(value):
    """What two values share only if they have the same types and content."""
    if isinstance(value, tuple | list):
        return type(value).__name__, [exact(item) for item in value]
    if isinstance(value, dict):
        return type(value).__name__, [(exact(k), exact(v)) for k, v in value.items()]
    return type(value).__name__, repr(value)


def exact_row(row):
    """The same for a row, whose columns have no order."""
    return exact(dict(sorted(row.items())))


def rank(key):
    """Equal for keys that group together, and in their documented order. Uses no key code."""
    key = key.item() if isinstance(key, np.generic) else key
    if key is None:
        return (0,)
    if isinstance(key, int | float | Decimal):
        return (2,) if Decimal(key).is_nan() else (1, key)
    if isinstance(key, tuple | list):
        return 9 + isinstance(key, list), tuple(map(rank, key))
    if isinstance(key, dt.datetime | dt.time):
        return 6 + isinstance(key, dt.time), key.tzinfo is not None, key
    return next((n, key) for n, kind in _RANKS if isinstance(key, kind))


_RANKS = [(3, str), (4, bytes), (5, dt.date), (8, dt.timedelta)]


def oracle(pairs, descending=False):
    """Each key as it first came, with its values in input order. Keys are sorted."""
    groups = {}
    for key, value in pairs:
        groups.setdefault(rank(key), (key, []))[1].append(value)
    return [groups[key] for key in sorted(groups, reverse=descending)]


def by_key(pairs, descending=False):
    """Pairs in key order."""
    return sorted(pairs, key=lambda pair: rank(pair[0]), reverse=descending)


_edges = [2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64, 10**30, -(10**400)]
small = st.integers(-2, 3)
int64s = small | st.integers(-(2**63), 2**63 - 1)
ints = int64s | st.sampled_from(_edges)
floats = st.sampled_from([0.0, -0.0, 1.0, 2.5, math.nan, math.inf, 2.0**53]) | st.floats()
decimals = st.sampled_from(["1", "1.00", "2.5", "-0", "0.1", "NaN", "1E+30"]).map(Decimal)
_prefixes = st.sampled_from(["", "", "", "https://example.org/"])
texts = st.builds(str.__add__, _prefixes, st.text('ab\0\t\n\r\\N"é\uffff😀', max_size=3))
blobs = st.sampled_from([b"", b"a", b"a\0", b"\xff", b"\\x41", b"\\N"]) | st.binary(max_size=10)
numpy_scalars = st.sampled_from(
    [
        *(np.int8(1), np.int64(2), np.uint64(2**63), np.bool_(True), np.str_("a")),
        *(np.float32(2.5), np.float64("nan"), np.float64(-0.0), np.datetime64("2020-01-01")),
    ]
)
dates = st.just(dt.date(2020, 1, 1)) | st.dates()
spans = st.timedeltas(dt.timedelta(days=-9999), dt.timedelta(days=9999))
_around = (dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1))
aware = st.datetimes(*_around, timezones=st.sampled_from(ZONES))
_common = [small, int64s, floats, texts, blobs, st.booleans(), dates, st.datetimes(), st.times()]
_odd = [ints, decimals, numpy_scalars, aware, st.timedeltas(), st.none()]
_odd.append(st.sampled_from(["\ud800", Colour.RED, 1, 1.0, True, dt.time(1, tzinfo=dt.UTC)]))


def _kinds(leaves, nest):
    """Strategies that each give one kind of value, since only uniform columns are native."""

    def extend(kinds):
        return st.one_of(
            st.builds(st.tuples, kinds),
            st.builds(st.tuples, kinds, kinds),
            st.builds(st.one_of, kinds, kinds),
            kinds.map(lambda kind: st.none() | kind),
            *nest(kinds),
        )

    return st.recursive(st.sampled_from(leaves), extend, max_leaves=4)


def _containers(kinds):
    return [
        kinds.map(lambda kind: st.lists(kind, max_size=3)),
        st.builds(lambda a, b: st.fixed_dictionaries({"x": a, "y": b}), kinds, kinds),
        kinds.map(lambda kind: st.dictionaries(st.sampled_from(["x", "y", "_0", "_"]), kind)),
    ]


def _anything(kinds):
    return [
        *_containers(kinds),
        kinds.map(lambda kind: st.builds(Thing, kind)),
        kinds.map(lambda kind: st.dictionaries(small | st.tuples(small), kind, max_size=2)),
    ]


key_kinds = _kinds(
    [*_common, *_odd, st.just(()), st.builds(Point, small, small), st.one_of(*_common, *_odd)],
    lambda kinds: [],
)
value_kinds = _kinds(
    [*_common, *_odd, st.sampled_from([(), [], {}, {1}, 1j, Point(1, 2), np.arange(2)])], _anything
)


def _storable(depth):
    """Kinds of values that one Arrow type holds exactly."""
    moments = [kind.map(lambda v: v.replace(fold=0)) for kind in (st.datetimes(), st.times())]
    leaves = [int64s, floats, texts, blobs, st.booleans(), dates, spans, *moments, st.just(())]
    leaves += [st.decimals(-999, 999, places=2), aware]
    if not depth:
        return st.sampled_from(leaves)
    kinds = _storable(depth - 1).flatmap(lambda k: st.sampled_from([k, st.none() | k]))
    map_keys = st.sampled_from([small, blobs, dates, st.tuples(small, texts)])
    maps = st.builds(lambda k, v: st.dictionaries(k, v, max_size=2), map_keys, kinds)
    return st.one_of(kinds, st.builds(st.tuples, kinds, kinds), *_containers(kinds), maps)


storable_kinds = _storable(2)


def lists_of(kinds, max_size=30):
    """Lists of one kind of value."""
    return kinds.flatmap(lambda kind: st.lists(kind, max_size=max_size))


@st.composite
def pairs(draw, keys=key_kinds, values=value_kinds):
    """Pairs in up to three stretches, each with its own types. Keys repeat."""
    found, pool = [], []
    for _ in range(draw(st.integers(1, 3))):
        fresh = draw(st.lists(draw(keys), min_size=1, max_size=5))
        pool = fresh + (pool if draw(st.booleans()) else [])
        pair = st.tuples(st.sampled_from(pool), draw(values))
        found += draw(st.lists(pair, min_size=draw(st.sampled_from([0, 6])), max_size=12))
    return found


run_settings = st.fixed_dictionaries(
    {
        "split_size": st.sampled_from([None, 300, 10**6]),
        "memory": st.sampled_from([600, 4000, 10**8]),
        "workers": st.sampled_from([1, 2]),
        "intermediate_format": st.sampled_from(["arrow", "parquet"]),
    }
)
thread_settings = st.fixed_dictionaries(
    {
        "runner": st.just("threads"),
        "split_size": st.sampled_from([1, 300, None]),
        "memory": st.sampled_from([4000, 10**8]),
        "workers": st.sampled_from([3, 1]),
        "queue_size": st.sampled_from([1, 4]),
    }
)
any_settings = run_settings | thread_settings
partition_counts = st.sampled_from([None, 1, 2, 7])


def _whole(bits, signed):
    low = -(2 ** (bits - 1)) if signed else 0
    edges = st.sampled_from([low, low + 2**bits - 1, 0, 1])
    return edges | st.integers(low, low + 2**bits - 1)


_ticks = small | st.integers(-(10**9), 10**9)
_cents = st.decimals(-9, 9, places=2)
NUMBER_TYPES = [
    *((getattr(pa, f"int{bits}")(), _whole(bits, True)) for bits in (8, 16, 32, 64)),
    *((getattr(pa, f"uint{bits}")(), _whole(bits, False)) for bits in (8, 16, 32, 64)),
    (pa.float16(), st.floats(width=16)),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), floats),
    (pa.bool_(), st.booleans()),
    *((kind(9, 2), _cents) for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)),
    (pa.decimal128(38, 0), st.sampled_from([*_edges[:-1], 10**38 - 1, -1]).map(Decimal)),
    (pa.null(), st.none()),
]
KEY_TYPES = [
    *NUMBER_TYPES,
    *((kind, texts) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, blobs) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
    (pa.binary(2), st.binary(min_size=2, max_size=2)),
    (pa.dictionary(pa.int8(), pa.string()), texts),
    (pa.dictionary(pa.int32(), pa.int64()), int64s),
    (pa.run_end_encoded(pa.int32(), pa.large_string()), texts),
    *((kind, dates) for kind in (pa.date32(), pa.date64())),
    *((pa.timestamp(unit), _ticks) for unit in ("s", "ms", "us", "ns")),
    (pa.timestamp("us", "Europe/Paris"), _ticks),
    *((pa.duration(unit), _ticks) for unit in ("s", "us", "ns")),
    *((kind, st.integers(0, 86_399)) for kind in (pa.time32("s"), pa.time64("us"))),
    (pa.struct([("_0", pa.int8()), ("_1", pa.string_view())]), st.tuples(small, st.none() | texts)),
]
_few = st.lists(st.none() | small, max_size=2)
ALL_TYPES = [
    *KEY_TYPES,
    *((kind(pa.int8()), _few) for kind in (pa.list_, pa.large_list, pa.list_view)),
    (pa.list_(pa.float32(), 2), st.lists(small, min_size=2, max_size=2)),
    (pa.list_(pa.dictionary(pa.int8(), pa.string())), st.lists(texts, max_size=2)),
    (pa.struct([("x", pa.large_string())]), st.fixed_dictionaries({"x": texts})),
    (pa.map_(pa.string(), pa.int8()), st.dictionaries(texts, small, max_size=2)),
    (pa.uuid(), st.binary(min_size=16, max_size=16)),
]


def values_of(column):
    """An Arrow column as user code should see it."""
    values = column.to_pylist(maps_as_pydicts="strict")
    return [tuple(v.values()) if isinstance(v, dict) and "_0" in v else v for v in values]


@st.composite
def arrays(draw, types, length):
    """A slice of an Arrow array, with repeats and perhaps nulls."""
    kind, values = draw(st.sampled_from(types))
    pool = draw(st.lists(values, min_size=1, max_size=6)) + [None] * draw(st.booleans())
    skipped = draw(st.integers(0, 3))
    size = skipped + length + 1
    picked = draw(st.lists(st.sampled_from(pool), min_size=size, max_size=size))
    return pa.array(picked, kind).slice(skipped, length)
