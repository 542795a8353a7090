"""Values become columns and come back exactly."""

import pyarrow as pa
import pytest
import strategies as some
from hypothesis import given
from hypothesis import strategies as st
from strategies import exact, exact_row

from raymr.formats import cells
from raymr.records.columns import PICKLED, to_column, to_python
from raymr.records.foreign import adopt
from raymr.records.pickling import snapshot
from raymr.records.tables import concat, concat_columns, from_rows, slices, to_rows


@given(some.lists_of(some.value_kinds), st.integers(0, 3), st.booleans())
def test_values_come_back_as_they_were(values, skipped, copied):
    column = to_column([snapshot(value)[0] for value in values] if copied else values)
    assert exact(to_python(column[skipped:])) == exact(values[skipped:])


@pytest.mark.parametrize("value", [1, 2.5, "a\0b", b"", ("a", 1), [1], {"x": (1, [None])}])
def test_uniform_values_are_not_pickled(value):
    assert PICKLED.names[0] not in str(to_column([value, None, value]).type)


@given(st.lists(some.lists_of(some.value_kinds, 5), min_size=1, max_size=3))
def test_joined_columns_keep_every_value(parts):
    joined = concat_columns([to_column(part)[1:] for part in parts])
    assert exact(to_python(joined)) == exact([value for part in parts for value in part[1:]])


@given(st.lists(some.arrays(some.ALL_TYPES, 4), min_size=1, max_size=3))
def test_arrow_columns_keep_their_values_when_adopted_and_joined(columns):
    adopted = [table["c"] for column in columns for table in adopt(pa.table({"c": column}))]
    expected = [value for column in columns for value in some.values_of(column)]
    assert exact(to_python(concat_columns(adopted))) == exact(expected)


_rows = some.value_kinds.map(lambda kind: st.dictionaries(st.sampled_from("xyz"), kind))


@given(st.lists(some.lists_of(_rows, 4), min_size=1, max_size=3), st.integers(1, 100))
def test_ragged_rows_keep_their_own_columns(parts, size):
    table = concat([from_rows(part) for part in parts])
    got = [row for piece in slices(table, size) for row in to_rows(piece)]
    assert list(map(exact_row, got)) == [exact_row(row) for part in parts for row in part]


def test_a_value_that_holds_itself_survives():
    value = [1]
    value.append(value)
    [back] = to_python(to_column([snapshot(value)[0]]))
    assert back[1] is back


@given(st.lists(st.none() | st.floats(1e-5, 2e16) | st.floats() | st.integers(-9, 9).map(float)))
def test_floats_are_written_as_python_shows_them(numbers):
    texts = cells.texts(pa.array(numbers, pa.float64())).to_pylist()
    assert texts == [None if number is None else repr(number) for number in numbers]
