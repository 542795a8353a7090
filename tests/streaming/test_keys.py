"""Whole columns are partitioned and ordered as Hadoop does it one key at a time."""

import re
import tracemalloc
from fractions import Fraction
from functools import cmp_to_key
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from raymr.errors import UsageError
from raymr.shuffle.ordering import sort_indices
from raymr.streaming.keys import Fields, Partitioner, Spec, parse_specs
from raymr.streaming.lines import Ranges

EVERY_HASH = 2**31
separators = st.sampled_from([b"\t", b".", b"::", "§".encode()])
pieces = st.sampled_from([b"a", b":", b"-", b"0", b"1", b"9", b"\0", b"9" * 17, "😀".encode()])
keys = st.lists(pieces | separators | st.binary(max_size=2), max_size=8).map(b"".join)
columns = st.lists(keys, min_size=1, max_size=12)
specs = st.builds(
    Spec, *[st.integers(1, 3)] * 2, *[st.integers(0, 3)] * 2, st.booleans(), st.booleans()
)
fields = st.builds(Fields, st.lists(specs, max_size=3).map(tuple), separators)


def by(options, separator=b"\t"):
    return Fields(parse_specs("options", options), separator)


def picked(key, spec, separator):
    """The bytes that a spec names, or None. Hadoop measures as if a separator had one byte."""
    places = [i for i in range(len(key)) if key.startswith(separator, i)]
    sizes = [b - a - 1 for a, b in pairwise([-1, *places, len(key)])]

    def start(field):
        return sum(size + len(separator) for size in sizes[: field - 1])

    first, stop = start(spec.field) + spec.character - 1, len(key)
    if spec.field > len(sizes) or first >= len(key):
        return None
    if 0 < spec.end_field <= len(sizes):
        stop = start(spec.end_field) + (spec.end_character or sizes[spec.end_field - 1])
    return key[first:stop]


def java_hash(key, fields):
    if fields is None:
        total, units = 1, memoryview(key).cast("b")
    else:
        text = re.sub(rb"\xed[\xa0-\xbf][\x80-\xbf]?", b"\xff", key).decode("utf-8", "replace")
        parts = b"".join(picked(text.encode(), s, fields.separator) or b"" for s in fields.specs)
        wide = memoryview(text.encode("utf-16")).cast("H")[1:]
        total, units = 0, memoryview(parts).cast("b") if fields.specs else wide
    for unit in units:
        total = 31 * total + unit
    return total & 0x7FFFFFFF


def compare(one, other, fields):
    def rank(key, spec):
        part = picked(key, spec, fields.separator)
        if part is None or not spec.numeric:
            return part is not None, part or b""
        sign, digits = re.match(rb"(-?)(\d*\.?\d*)", part).groups()
        return True, Fraction((sign + b"0" + digits).decode())

    for spec in fields.specs or [Spec()]:
        if (a := rank(one, spec)) != (b := rank(other, spec)):
            return -1 if (a < b) != spec.reverse else 1
    return 0


def ordered(keys, fields):
    parts = fields.sort_columns(Ranges.of_column(pa.array(keys, pa.binary())))
    return [keys[row] for row in sort_indices([(part, False) for part in parts], len(keys))]


@given(columns, st.none() | fields, st.sampled_from([1, 7, EVERY_HASH]))
@example([b"a::b::c::d", b"a::::b"], by("-k2,2 -k3,3", b"::"), EVERY_HASH)
def test_a_key_goes_to_the_part_that_its_java_hash_names(keys, fields, parts):
    column = pa.array([b"sliced away", *keys], pa.binary())[1:]

    assert Partitioner(fields).of(column, parts).tolist() == [
        java_hash(key, fields) % parts for key in keys
    ]


@pytest.mark.parametrize(
    ("key", "fields", "printed_by_java"),
    [
        (b"hello", None, 127791473),
        ("é😀".encode(), None, -939794082),
        (b"hello", by(""), 99162322),
        ("é😀".encode(), by(""), 1996812),
        (b"a\xed\xa0\x80\xff\xe2\x82", by(""), 67963996),
        (b"11.12.1.2", by("-k1,2", b"."), 46758063),
        (2**32 + 5, None, 5),
        (120, by("-k1.1,1.2"), 1569),
    ],
)
def test_known_hashes(key, fields, printed_by_java):
    assert Partitioner(fields).of(pa.array([key]), EVERY_HASH)[0] == printed_by_java % EVERY_HASH


@given(columns, fields)
@example([b"a\t-1", b"a", b"a\t1", b"a\t", b"a\t-0", b"a\tx"], by("-k2,2n"))
@example([b"9" * n + end for n in (17, 60, 400) for end in (b"2", b"1", b"1.5")], by("-n"))
@example([b"a", b"a\0", b"", b"a\0\1", b"a\1"], by("-r"))
def test_keys_sort_as_one_comparison_at_a_time_sorts_them(keys, fields):
    assert ordered(keys, fields) == sorted(keys, key=cmp_to_key(lambda a, b: compare(a, b, fields)))


def test_keys_that_compare_equal_keep_their_input_order():
    keys = [b"7.2.9", b"7.10.1", b"7.2.1", b"7.02.5"]

    assert ordered(keys, by("-k2,2nr", b".")) == [b"7.10.1", b"7.2.9", b"7.2.1", b"7.02.5"]


def test_overall_flags_apply_to_the_specs_that_have_none():
    assert parse_specs("options", "-k 2.3,4.5 -r -k1n") == (
        Spec(2, 3, 4, 5, reverse=True),
        Spec(numeric=True),
    )


@pytest.mark.parametrize("word", ["-k0", "-k1.0", "-k1f", "-k", "-u", "-k" + "9" * 20])
def test_a_bad_option_is_named(word):
    with pytest.raises(UsageError, match=f"options takes .* not {word}"):
        parse_specs("options", word)


def test_hashing_many_keys_takes_less_memory_than_they_do():
    keys = [b"%0200d" % number for number in range(100_000)]
    column = pa.array(keys)
    tracemalloc.start()
    try:
        found = Partitioner(None).of(column, 7)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert found[::999].tolist() == [java_hash(key, None) % 7 for key in keys[::999]]
    assert len(found) == len(keys) and peak < column.nbytes
