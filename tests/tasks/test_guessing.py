"""Guessed key ranges: good ones are kept, bad ones are not, and neither changes the records."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import strategies as some
from hypothesis import given
from hypothesis import strategies as st

import raymr
from raymr.tasks import guessing, reducing

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(autouse=True)
def small_inputs_too(monkeypatch):
    monkeypatch.setattr(guessing, "SMALLEST_INPUT", 0)


@given(some.lists_of(some.key_kinds), st.booleans(), st.integers(2, 5), some.run_settings)
def test_the_order_is_that_of_one_partition(keys, descending, partitions, settings):
    source = raymr.from_items([(key, n) for n, key in enumerate(keys)])
    one, many = (
        raymr.run(raymr.Job(sort=True, descending=descending, partitions=n), source, **settings)
        for n in (1, partitions)
    )
    assert [n for _, n in many] == [n for _, n in one]


@pytest.mark.parametrize("shuffled", [True, False])
def test_parts_are_even_and_good_guesses_are_read_once(tmp_path, monkeypatch, shuffled):
    keys = list(range(400_000))
    if shuffled:
        random.Random(1).shuffle(keys)
    pq.write_table(pa.table({"k": keys}), tmp_path / "in.parquet", row_group_size=200_000)
    read, cut_to_span = [], reducing.cut_to_span
    monkeypatch.setattr(
        reducing,
        "cut_to_span",
        lambda s, chunk, *a: read.append(chunk.rows) or cut_to_span(s, chunk, *a),
    )

    job = raymr.Job(key="k", sort=True, partitions=8)
    result = raymr.run(job, raymr.read_parquet(tmp_path / "in.parquet"), tmp_path / "out")

    assert result.to_arrow()["k"].to_pylist() == sorted(keys)
    assert max(pq.read_metadata(file).num_rows for file in result.files) < 60_000
    assert (sum(read) == len(keys)) == shuffled
