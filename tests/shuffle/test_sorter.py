"""The Sorter and its segments."""

import os
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raymr.shuffle.budget import Budget
from raymr.shuffle.ordering import Ordering
from raymr.shuffle.segments import Damaged, SegmentWriter, read_all
from raymr.shuffle.sorter import Sorter


def sort(keys, step, budget, folder, descending=False):
    """The sorter, the row numbers that it gave, and how many runs its input made."""
    sorter = Sorter(Ordering((("k", descending),)), budget, str(folder))
    table = pa.record_batch({"k": pa.array(keys, pa.int64()), "n": range(len(keys))})
    for start in range(0, len(keys), step):
        sorter.add(table.slice(start, step))
    runs = len(os.listdir(folder))
    return sorter, [n for piece in sorter.sorted() for n in piece["n"].to_pylist()], runs


@given(
    keys=st.lists(st.integers(0, 9), min_size=20, max_size=80),
    step=st.integers(1, 20),
    memory=st.sampled_from([10, 1000, 10_000, 10**8]),
    descending=st.booleans(),
)
def test_the_sort_is_stable_and_leaves_no_file(scratch, keys, step, memory, descending):
    _, order, _ = sort(keys, step, Budget(memory), scratch, descending)
    assert order == sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
    assert os.listdir(scratch) == []


def test_more_runs_than_one_merge_reads_take_several_passes(scratch):
    keys, budget = [n * 7 % 13 for n in range(300)], Budget(16)
    sorter, order, runs = sort(keys, 10, budget, scratch)
    assert runs > budget.fan_in**3
    assert order == sorted(range(300), key=keys.__getitem__)
    assert sorter.spilled > 3 * sort(keys, 300, budget, scratch)[0].spilled


def test_a_hot_key_is_spilled_once(scratch):
    hot, order, runs = sort([7] * 300, 10, Budget(16), scratch)
    assert (order, runs) == (list(range(300)), 30)
    assert hot.spilled == sort([7] * 300, 300, Budget(16), scratch)[0].spilled


@pytest.mark.parametrize(
    "kind", [pa.timestamp("s"), pa.decimal128(5, -2), pa.month_day_nano_interval(), pa.struct([])]
)
def test_a_parquet_segment_keeps_types_that_parquet_lacks(tmp_path, kind):
    table = pa.record_batch({"c": pa.nulls(2, kind)})
    with SegmentWriter(str(tmp_path), "parquet") as writer:
        writer.write(table)
        assert list(read_all(writer.finish())) == [table]


@pytest.mark.parametrize("format", ["arrow", "parquet"])
@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:20] + b"?" + b[21:], None])
def test_a_damaged_segment_is_noticed(tmp_path, format, damage):
    table = pa.record_batch({"n": range(100)})
    with SegmentWriter(str(tmp_path), format) as writer:
        writer.write(table)
        segment = writer.finish()
    assert list(read_all(segment)) == [table]
    path = Path(segment.path)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(Damaged):
        list(read_all(segment))
