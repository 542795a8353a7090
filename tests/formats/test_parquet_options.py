"""Parquet's `columns=`, `filter=` and Hive-style folders."""

import datetime as dt
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.compute import field

import raymr
from raymr import Job

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, **columns):
    Path("in", path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), f"in/{path}", row_group_size=2)


def spoil(path, group, column):
    """Reading this part of the file then fails."""
    chunk = pq.read_metadata(f"in/{path}").row_group(group).column(column)
    with open(f"in/{path}", "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)


def read(job=None, **options):
    return list(raymr.run(job or Job(), raymr.read_parquet("in", **options)))


def test_only_the_columns_needed_are_read():
    save("a", k=["x", "x"], junk=[1, 2], n=[3, 4])
    spoil("a", 0, 1)
    assert read(Job(key="k", reducer=raymr.Sum("n"))) == [("x", 7)]
    assert read(Job(lambda row: [tuple(row.values())]), columns=["n", "k"]) == [(3, "x"), (4, "x")]
    with pytest.raises(raymr.Error, match="in/a"):
        read()


def test_a_filter_passes_over_row_groups_and_folders():
    for year in (2023, 2024):
        save(f"year={year}/a", n=[1, 2, 3, 4], t=list("abcd"))
        spoil(f"year={year}/a", 0, 0)
    spoil("year=2023/a", 1, 0)
    assert read(filter=[("year", "=", 2024), ("n", ">", 3)], columns="t") == [{"t": "d"}]
    assert len(read(filter=field("n") > 9)) == 0


def test_folders_are_passed_over_when_the_filter_has_floats_or_not_every_label():
    for year in (2023, 2024):
        save(f"year={year}/zone=eu/a", x=[1.5, 2.5])
    spoil("year=2023/zone=eu/a", 0, 0)
    assert read(filter=field("year") == 2024, columns="x") == [{"x": 1.5}, {"x": 2.5}]
    assert read(filter=(field("year") == 2024) & (field("x") > 2), columns="x") == [{"x": 2.5}]


@pytest.mark.parametrize(
    ("where", "numbers"),
    [
        (field("t") == "b", [3]),
        (field("t").is_null(), [0, 1, 4]),
        (field("t").isin(["a", "z"]), [2]),
        (field("x") != 1, [1, 3]),
        (field("x").is_nan(), [1]),
        (field("s", "a") > 1, [3]),
        (field("day") >= dt.date(2024, 1, 2), [3]),
        ([[("n", "=", 0)], [("n", ">", 3)]], [0, 4]),
    ],
    ids=str,
)
def test_a_filter_takes_files_that_differ(where, numbers):
    save("a", n=[0, 1], t=[None, None], x=[1.0, float("nan")])
    days, texts = [dt.date(2024, 1, d) for d in (1, 2)], pa.array(["a", "b"]).dictionary_encode()
    save("b", n=[2, 3], t=texts, x=[1, 2], s=[{"a": 1}, {"a": 2}], day=days)
    save("c", n=pa.array([4], pa.int8()))
    assert [row["n"] for row in read(filter=where)] == numbers


def test_nan_passes_a_filter_when_the_first_file_has_integers():
    save("a", n=[0], x=[1])
    save("b", n=[1, 2], x=[1.0, float("nan")])
    assert read(filter=field("x") != 1, columns="n") == [{"n": 2}]


def test_an_error_has_the_row_number_from_before_the_filter():
    save("a", n=[5, 4, 3, 0])
    with pytest.raises(raymr.JobError, match="in/a, row 4"):
        read(Job(lambda row: [(1 / row["n"], 1)]), filter=field("n") < 3)


def test_folders_become_columns_and_hidden_names_are_passed_over():
    save("year=2024/zip=007/a", n=[1])
    save("year=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/a", n=[2])
    for hidden in ("_temporary/a", "year=2024/.a.crc"):
        save(hidden, n=[9])
    assert read() == [{"n": 1, "year": 2024, "zip": "007"}, {"n": 2, "year": None, "zip": "a/b"}]
    assert dict(read(Job(key="zip", reducer=raymr.Count()))) == {"007": 1, "a/b": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["amont"]}, "no column 'amont'.*amount"),
        ({"columns": []}, "columns= takes"),
        ({"filter": field("amont") > 1}, "amont"),
        ({"filter": field("amount") == "a"}, "does not fit"),
        ({"filter": field("amount")}, "does not fit"),
        ({"filter": "amount > 1"}, "filter= takes"),
        ({"filter": [("amount", "~", 1)]}, "filter= takes"),
    ],
)
def test_a_bad_option_is_named(options, message):
    save("a", amount=[1])
    with pytest.raises(raymr.UsageError, match=message):
        read(**options)


def test_narrow_rows_get_partitions_that_sort_without_a_spill(tmp_path):
    numbers = np.arange(1_000_000)
    table = pa.table({"key": numbers % 1000, "value": numbers})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=100_000)
    job = raymr.Job(reducer=lambda key, values: [(key, sum(1 for _ in values))])

    result = raymr.run(job, raymr.read_parquet(tmp_path), memory="80MB", workers=1)

    assert result.to_dict() == dict.fromkeys(range(1000), 1000)
    assert result.stats.spilled_bytes == 0
