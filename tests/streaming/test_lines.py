"""Whole blocks are cut as one line at a time would be."""

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from raymr.streaming.lines import Cut, Ranges, bytes_of

separators = st.sampled_from([b"\t", b".", b"::", b":.:", "§".encode(), b"\0"])
pieces = st.sampled_from([b"a", b":", b"\n", b"\r", b"\r\n"]) | separators | st.binary(max_size=2)
blocks = st.lists(pieces, max_size=30).map(b"".join)
cuts = st.builds(Cut, separators, st.integers(1, 4))


def pair(line, cut):
    fields = line.split(cut.separator)
    return cut.separator.join(fields[: cut.fields]), cut.separator.join(fields[cut.fields :])


@given(blocks)
def test_a_line_ends_at_lf_crlf_or_cr(block):
    assert Ranges.of_lines(block).column().to_pylist() == block.splitlines()


@given(blocks, cuts, st.none() | separators)
@example(b"a::::b::c\n:::d::e", Cut(b"::", 2), None)
@example(b"a\t1\r\nb\t2\r", Cut(), None)
@example(b"a\t1\t2\nb\n", Cut(), None)
def test_a_line_is_rejoined_around_its_cut(block, cut, other):
    separator = other or cut.separator
    expected = [pair(line, cut) for line in block.splitlines()]
    keys, lines = cut.rejoined(Ranges.of_lines(block), separator)

    assert keys.column().to_pylist() == [key for key, _ in expected]
    assert lines.to_pylist() == [key + separator + value + b"\n" for key, value in expected]
    assert bytes(bytes_of(lines)) == b"".join(lines.to_pylist())


@given(st.lists(blocks, min_size=1, max_size=6), cuts)
@example([b"", b"a:", b":b::c"], Cut(b"::"))
def test_a_separator_never_spans_two_values_of_a_column(values, cut):
    keys, rests = cut.pairs(Ranges.of_column(pa.array(values, pa.binary())[1:]))

    assert list(zip(keys.to_pylist(), rests.to_pylist())) == [pair(v, cut) for v in values[1:]]
