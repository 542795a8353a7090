"""`limit=`, the limit on the size of a record, and inputs of very many files."""

import datetime
import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raymr
from raymr import Job
from raymr.errors import InputError
from raymr.formats.source import Demand

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.mark.parametrize("limit", [0, 1, 2, 3, 99])
@pytest.mark.parametrize("kind", ["text", "files", "csv", "jsonl", "parquet"])
def test_a_limit_gives_the_first_records(kind, limit):
    for name in "ab":
        if kind == "parquet":
            pq.write_table(pa.table({"t": [name, name * 2]}), f"in/{name}")
        else:
            text = f"t,u\n{name},1\n{name},2\n" if kind == "csv" else f'{{"{name}": 1}}\n\n{{}}\n'
            Path("in", name).write_text(text)
    read = getattr(raymr, f"read_{kind}")
    whole = list(raymr.run(Job(), read("in")))
    assert len(whole) >= 2
    assert list(raymr.run(Job(), read("in", limit=limit), split_size=3)) == whole[:limit]


def test_what_lies_past_a_limit_is_not_an_error():
    Path("in/a").write_text('{"a": 1}\noops\n')
    Path("in/b").write_bytes(b"\xff")
    assert list(raymr.run(Job(), raymr.read_jsonl("in", limit=1))) == [{"a": 1}]


def test_a_limit_counts_the_rows_that_pass_a_filter():
    pq.write_table(pa.table({"n": range(1000)}), "in/a")
    source = raymr.read_parquet("in", filter=[("n", ">", 500)], limit=2)
    assert list(raymr.run(Job(), source)) == [{"n": 501}, {"n": 502}]


@pytest.mark.parametrize("limit", [-1, 1.5, "3", True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(raymr.UsageError, match="limit= takes"):
        raymr.read_text("in", limit=limit)


def test_an_endless_line_is_refused_without_being_read():
    # The line is 4 GiB, and the file is cut off, so reading to its end would be another error.
    data = gzip.compress(b"{}\n{}\n") + gzip.compress(b"x" * (4 << 20)) * 1024
    Path("in/a.gz").write_bytes(data[:-1])
    with pytest.raises(raymr.Error, match=r"a.gz, line 3: a record is over the limit of 64 MiB"):
        raymr.run(Job(), raymr.read_jsonl("in"))


def test_a_line_of_many_megabytes_is_read():
    Path("in/a").write_text("a\n" + "x" * (8 << 20) + "\nb")
    result = raymr.run(Job(lambda line: [(line[0], len(line))]), raymr.read_text("in"))
    assert list(result) == [("a", 1), ("x", 8 << 20), ("b", 1)]


def test_a_file_too_large_to_be_one_record_is_refused():
    with open("in/a", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(raymr.InputError, match="in/a is over the limit of 1 GiB"):
        raymr.run(Job(), raymr.read_files("in"))


def test_names_that_are_data_are_refused():
    Path("in/a").write_text("".join(f'{{"id{n}": 1}}\n' for n in range(3000)))
    assert len(list(raymr.run(Job(lambda row: row.items()), raymr.read_jsonl("in")))) == 3000
    with pytest.raises(raymr.Error, match="over 20,000 different column names"):
        raymr.run(Job(), raymr.from_items([{f"id{n}": 1 for n in range(20_001)}]))


@pytest.mark.slow
def test_ten_thousand_one_line_files_make_a_few_tasks():
    for n in range(10_000):
        Path(f"in/{n:05}").write_text(f"{n}\n")
    source = raymr.read_text("in")
    assert len(source.splits(Demand(workers=2))) == 8
    job = Job(lambda line: [("sum", int(line))], raymr.Sum())
    assert raymr.run(job, source).to_dict() == {"sum": 49_995_000}


@pytest.mark.parametrize("nested", [False, True])
def test_a_time_of_day_never_loses_nanoseconds(tmp_path, nested):
    def copied(nanoseconds):
        times = pa.array([nanoseconds], pa.time64("ns"))
        column = pa.ListArray.from_arrays([0, 1], times) if nested else times
        pq.write_table(pa.table({"at": column}), tmp_path / "in.parquet")
        source = raymr.read_parquet(tmp_path / "in.parquet")
        return list(raymr.run(raymr.Job(), source, tmp_path / "out", output_format="jsonl"))

    with pytest.raises(InputError, match="'at' has times of day in nanoseconds"):
        copied(1001)
    encoded = pa.RunEndEncodedArray.from_arrays([1], pa.array([1001], pa.time64("ns")))
    with pytest.raises(InputError, match="'at' has times of day in nanoseconds"):
        raymr.from_arrow(pa.table({"at": encoded}))
    moment = datetime.time(microsecond=1)
    assert copied(1000) == [{"at": [moment] if nested else moment}]
