"""`-reducer aggregate` gives what plain Python gives, however its input is cut and combined."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raymr.errors import JobError
from raymr.streaming.aggregate import Aggregate
from raymr.streaming.lines import Cut

longs = st.one_of(st.integers(-9, 9), st.integers(-(2**63), 2**63 - 1)).map(b"%d".__mod__)
words = st.sampled_from([b"", b"a", b"b", b"\xff", b"a:\0"])
VALUES = {
    b"LongValueSum": longs,
    b"longvaluemax": longs,
    b"LongValueMin": longs,
    b"DoubleValueSum": st.integers(-99, 99).map(lambda n: b"%r" % (n / 4)),
    b"StringValueMax": words,
    b"StringValueMin": words,
    b"UniqValueCount": words | st.just(b"a\tb"),
    b"ValueHistogram": words | st.sampled_from([b"a\t3", b"a\tb\t2", b"\t40"]),
}
groups = st.one_of(
    st.tuples(st.just(kind), words, st.lists(values, min_size=1, max_size=8))
    for kind, values in VALUES.items()
)


def through(lines, cuts=(), combines=False):
    places = [0, *sorted(cuts), len(lines)]
    feed = [b"".join(line + b"\n" for line in lines[a:b]) for a, b in pairwise(places)]
    return b"".join(Aggregate(combines).filter(None, "reducer", feed)).split(b"\n")[:-1]


def histogram(values):
    bins = Counter()
    for value in values:
        item, times = value.rsplit(b"\t", 1) if b"\t" in value else (value, 1)
        bins[item] += int(times)
    counts, squares = sorted(bins.values()), 0.0
    n, mean = len(counts), sum(counts) / len(counts)
    for count in counts:
        squares += (count - mean) * (count - mean)
    figures = n, counts[0], counts[n // 2], counts[-1], mean, math.sqrt(squares / n)
    return b"%d\t%d\t%d\t%d\t%r\t%r" % figures


PLAIN = {
    b"LongValueSum": lambda values: b"%d" % sum(map(int, values)),
    b"longvaluemax": lambda values: max(values, key=int),
    b"LongValueMin": lambda values: min(values, key=int),
    b"DoubleValueSum": lambda values: b"%r" % sum(map(float, values)),
    b"StringValueMax": max,
    b"StringValueMin": min,
    b"UniqValueCount": lambda values: b"%d" % len(set(values)),
    b"ValueHistogram": histogram,
}


@given(st.lists(groups, max_size=8), st.lists(st.integers(0, 20), max_size=10), st.booleans())
def test_every_type_equals_plain_python(given_groups, cuts, combined):
    by_key = defaultdict(list)
    for kind, name, values in sorted(given_groups):
        by_key[kind, name] += values
    lines = [b"%s:%s\t%s" % (*key, value) for key, values in by_key.items() for value in values]
    if combined:
        lines = through(lines[:5], cuts, True) + through(lines[5:], cuts, True)

    assert through(lines, cuts) == [
        name + b"\t" + PLAIN[kind](values) for (kind, name), values in by_key.items()
    ]


def test_a_combiner_shrinks_each_group_and_keeps_its_type():
    lines = [b"LongValueSum:a\t+2"] * 3 + [b"UniqValueCount:a\tx", b"ValueHistogram:a\tx"] * 2

    assert through(sorted(lines), combines=True) == [
        b"LongValueSum:a\t6",
        b"UniqValueCount:a\tx",
        b"ValueHistogram:a\tx\t2",
    ]


def test_a_key_may_have_several_fields():
    feed = [b"LongValueSum:a\tb\t1\n" * 2]

    assert list(Aggregate(False, Cut(fields=2)).filter(None, "reducer", feed)) == [b"a\tb\t2\n"]


def test_doubles_are_read_and_printed_as_java_does():
    java = {
        b"1": b"1.0",
        b" +.5f ": b"0.5",
        b"-0": b"0.0",
        b"9999999.": b"9999999.0",
        b"1e7": b"1.0E7",
        b"0.001": b"0.001",
        b"-0.00012": b"-1.2E-4",
        b"123456789012": b"1.23456789012E11",
        b"5e-324": b"4.9E-324",
        b"1e999": b"Infinity",
        b"-Infinity": b"-Infinity",
        b"NaN": b"NaN",
    }
    lines = [b"DoubleValueSum:%s\t%s" % (text, text) for text in java]

    assert dict(line.split(b"\t") for line in through(lines)) == java


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"Sum:a\t1", "'Sum:a' does not start with a type.*LongValueSum, "),
        (b"LongValueSum\t1", "'LongValueSum' does not start with a type and a colon"),
        (b"\xff:a\t1", "does not start with a type"),
        (b"LongValueSum:a\t1.5", "'LongValueSum:a' takes whole numbers, not '1.5'"),
        (b"LongValueMax:a", "takes whole numbers, not ''"),
        (b"DoubleValueSum:a\t1,5", "takes numbers, not '1,5'"),
        (b"ValueHistogram:a\tx\ty", "takes whole numbers, not 'y'"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(JobError, match=message):
        through([b"LongValueSum:0\t1", line])
