"""Results go to pandas, Polars, DuckDB and Ray Data, and come from them."""

import datetime as dt
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import raymr
from raymr import Job, Sum, from_arrow, from_items

pytestmark = pytest.mark.usefixtures("inline")

ROWS = [
    {"city": "Oslo", "n": 2**53 + 1, "day": dt.date(2020, 1, 1), "cost": Decimal("1.50")},
    {"city": "Lima", "n": None, "day": dt.date(2021, 2, 3), "cost": Decimal("2.25")},
    {"city": "Oslo", "n": 2, "day": None, "cost": None},
]
TOTALS = Job(key="city", reducer={"n": Sum("n")}, sort=True)
EXPECTED = [{"city": "Lima", "n": None}, {"city": "Oslo", "n": 2**53 + 3}]


def through_duckdb(result):
    relation = duckdb.sql("select * from result")
    return [dict(zip(relation.columns, row)) for row in relation.fetchall()]


READERS = {
    "pandas": lambda result: result.to_pandas().to_dict("records"),
    "polars": lambda result: pl.DataFrame(result).to_dicts(),
    "duckdb": through_duckdb,
}
MAKERS = {
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "duckdb": duckdb.from_arrow,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("format", [None, "parquet"])
def test_rows_go_out_exactly_and_more_than_once(read, format, tmp_path):
    result = raymr.run(Job(partitions=3), from_items(ROWS), format and tmp_path / "out")
    assert read(result) == read(result) == ROWS


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl", "text"])
def test_pairs_go_out_of_every_format(read, format, tmp_path):
    job = Job(None, Sum(), sort=True)
    source = from_items([("a", 1), ("b", 2), ("a", 3)])
    result = raymr.run(job, source, tmp_path / "out", output_format=format)
    assert read(result) == [{"key": "a", "value": 4}, {"key": "b", "value": 2}]


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_columns_that_name_folders_go_out_too(read, tmp_path):
    result = raymr.run(TOTALS, from_items(ROWS), tmp_path / "out", partition_by="city")
    assert sorted(read(result), key=lambda row: row["city"]) == EXPECTED


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_an_empty_result_goes_out(read):
    assert read(raymr.run(Job(lambda _: None, Sum()), from_items([1]))) == []


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_rows_come_in_exactly(make):
    source = from_arrow(make(pa.Table.from_pylist(ROWS)))
    assert list(raymr.run(Job(), source)) == ROWS
    assert list(raymr.run(TOTALS, source)) == EXPECTED


def test_pandas_gives_a_named_index_and_no_other():
    frame = pd.DataFrame({"city": pd.Categorical(["a", "b", "c", "d"]), "n": [1, 0, 2, 3]})
    kept, rows = frame[frame.n > 0], [{"city": c, "n": n} for c, n in zip("acd", (1, 2, 3))]
    assert list(raymr.run(Job(), from_arrow(kept))) == rows
    assert list(raymr.run(Job(), from_arrow(kept.set_index("city")))) == rows


def test_a_pandas_column_of_mixed_types_is_refused_by_name():
    with pytest.raises(raymr.UsageError, match="column odd"):
        from_arrow(pd.DataFrame({"odd": [1, "a"]}))


def test_a_dataset_outlives_its_result_and_comes_back():
    with raymr.run(Job(partitions=2), from_items(ROWS)) as result:
        dataset = result.to_ray_data()
    assert dataset.take_all() == ROWS
    assert list(raymr.run(TOTALS, from_arrow(dataset), runner="ray")) == EXPECTED


def test_an_empty_dataset_keeps_its_columns_and_comes_back():
    empty = pa.Table.from_pylist(ROWS).slice(0, 0)
    dataset = raymr.run(Job(), from_arrow(empty)).to_ray_data()
    assert (dataset.count(), dataset.columns()) == (0, list(ROWS[0]))
    assert list(raymr.run(TOTALS, from_arrow(dataset))) == []


@pytest.mark.slow
def test_a_dataset_that_is_still_to_be_computed_comes_in():
    dataset = raymr.run(Job(), from_items({"n": n} for n in range(4))).to_ray_data()
    odd = dataset.map_batches(lambda frame: frame[frame.n != 1], batch_format="pandas")
    assert list(raymr.run(Job(key="n", sort=True), from_arrow(odd))) == [
        {"n": n} for n in (0, 2, 3)
    ]
