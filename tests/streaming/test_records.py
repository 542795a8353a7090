"""The kernel that packs a block's lines into records, against a dict."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from stream_cli import _stream  # noqa: F401

from raymr.streaming.steps import _by_key

KEYS = st.sampled_from([b"", b"a", b"a\0", b"\xff", b"k" * 20])
PAIRS = st.lists(st.tuples(KEYS, st.sampled_from([b"1", b"22"])), min_size=1, max_size=60)


def joined_by_key(keys, values):
    found = {}
    for key, value in zip(keys, values, strict=True):
        found[key] = found.get(key, b"") + value
    return found


@given(PAIRS, st.integers(1, 100))
def test_records_hold_the_lines_of_each_key_in_order(pairs, size):
    keys = [key for key, _ in pairs]
    lines = [b"%s\t%s\n" % (key, value) for key, value in pairs]

    names, values = (c.to_pylist() for c in _by_key(pa.array(keys), pa.array(lines), size))

    assert joined_by_key(names, values) == joined_by_key(keys, lines)
    assert all(0 < len(value) < size + max(map(len, lines)) for value in values)


def test_more_keys_than_sixteen_bits_count_stay_apart():
    keys = [b"%d" % number for number in range(70_000)] * 2
    lines = [b"%s\t%d\n" % (key, row) for row, key in enumerate(keys)]

    names, values = _by_key(pa.array(keys), pa.array(lines), 1 << 20)

    assert joined_by_key(names.to_pylist(), values.to_pylist()) == joined_by_key(keys, lines)


def test_a_map_with_more_lines_than_its_buffer_keeps_them_all_in_order(stream):
    lines = [b"%d\t%d\n" % (row % 3 and row % 7, row) for row in range(40_000)]

    [part] = stream("-mapper cat -reducer cat --memory 1MB --split-size 1MB", b"".join(lines))

    assert part.splitlines(True) == sorted(lines, key=lambda line: line[0])
