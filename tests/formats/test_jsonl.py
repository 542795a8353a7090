"""JSON Lines, as an input and as an output."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import pytest

import raymr
from raymr import Job

pytestmark = pytest.mark.usefixtures("inline")

ROWS = [
    {"id": 2**53 + 1, "v": 1},
    {"id": 2**64, "v": "a\nb\u2028"},
    {},
    {"id": -(10**90), "v": 2.0, "late": None},
    {"v": True, "late": {"_0": [1, "x", {}]}},
    {"v": [1, 2.5], "": {"a": 1}},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(text, **options):
    Path("in.jsonl").write_bytes(text.encode())
    return raymr.read_jsonl("in.jsonl", **options)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def exact(rows):
    """Tells 1 from 1.0 and from True."""
    return [json.dumps(row, sort_keys=True) for row in rows]


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize("split_size", [1, 7, 60, None])
def test_rows_keep_their_fields_types_and_digits(split_size):
    text = "\ufeff" + lines(ROWS).replace("\n", "\r\n \r\n").rstrip()
    assert exact(raymr.run(Job(), source(text), split_size=split_size)) == exact(ROWS)


def test_a_big_file_is_read_by_several_tasks():
    rows = source(lines({"n": n} for n in range(1000)))
    assert len(raymr.run(Job(), rows, "out", split_size=3000).files) == 4


@pytest.mark.parametrize("split_size", [20, 10**6])
def test_an_aggregate_sees_late_fields_and_big_integers(split_size):
    rows = source(
        lines([{"k": "a"}] * 5 + [{"k": "a", "n": 2**64}, {"k": "a", "n": 1}, {"k": None, "n": 2}])
    )
    job = Job(key="k", reducer=raymr.Sum("n"))
    assert raymr.run(job, rows, split_size=split_size).to_dict() == {"a": 2**64 + 1, None: 2}


@pytest.mark.parametrize("split_size", [5, 10**6])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"a": 1', "not JSON"),
        ('{"a": 1}{"a": 2}', "Extra data"),
        ("{", "one object on each line"),
        ('[{"a": 1}]', "one object on each line"),
        ("null", "None"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "digits", id="digits"),
        pytest.param(nested(101), "nested over 100 deep", id="deep"),
    ],
)
def test_a_bad_line_is_named(bad, message, split_size):
    with pytest.raises(raymr.Error, match=f"in.jsonl, line 3: .*{message}"):
        rows = source(f'{{"a": 1}}\n\n{bad}\n{{"a": 2}}')
        raymr.run(Job(), rows, split_size=split_size * (1 + len(bad) // 50))


@pytest.mark.parametrize("name", ["\x1fpickle", "\ud800"])
def test_a_field_that_cannot_name_a_column_is_refused(name):
    with pytest.raises(raymr.JobError, match="must be column names"):
        raymr.run(Job(), source(lines([{name: 1}])))


def test_endless_nesting_is_refused():
    with pytest.raises(raymr.Error, match="line 1: it is nested over 100 deep"):
        raymr.run(Job(), source('{"a":' + "[" * 10**6))


def test_nesting_up_to_the_limit_goes_through_a_shuffle_and_an_output():
    text = f'{{"k": 1, "v": {nested(99)}}}'
    result = raymr.run(Job(key="k", sort=True), source(text), "out", output_format="jsonl")
    assert list(result) == [json.loads(text)]


def test_bad_lines_can_be_set_aside():
    result = raymr.run(Job(), source('{"a": 1}\n{oops\n\n7\n{"a": 2}'), skip_bad_records=2)
    assert list(result) == [{"a": 1}, {"a": 2}]
    assert result.stats.skipped_records == 2


def test_what_python_writes_is_read():
    rows = [{"a": float("nan"), "b": float("-inf"), "c": "\ud800"}]
    assert exact(raymr.run(Job(), source(lines(rows)))) == exact(rows)


@pytest.mark.parametrize("split_size", [20, 10**6])
@pytest.mark.parametrize("job", [Job(), Job(partitions=9), Job(key="id", sort=True)])
def test_an_output_keeps_missing_fields_varying_types_and_big_integers(job, split_size):
    rows = [{"id": n} | row for n, row in enumerate(ROWS)]
    result = raymr.run(
        job, source(lines(rows)), "out", output_format="jsonl", split_size=split_size
    )
    expected = exact(sorted(rows, key=lambda row: row["id"]) if job.sort else rows)
    data = b"".join(Path(file).read_bytes() for file in result.files)
    assert exact(map(json.loads, data.splitlines())) == expected
    assert exact(raymr.read_result("out")) == expected


@pytest.mark.parametrize("split_size", [1, 10**6])
@pytest.mark.parametrize(
    "values",
    [
        [{"x": {}}, {"x": {1: 2}}],
        [{}, {"a": dt.date(2024, 1, 2)}],
        [1, 2.5, "a", None],
        [Decimal("0.10"), Decimal("12345678901234567890.12")],
    ],
)
def test_an_output_does_not_depend_on_how_values_are_batched(values, split_size):
    job, numbers = Job(lambda n: [(n, values[n])]), raymr.from_items(range(len(values)))
    result = raymr.run(job, numbers, "out", output_format="jsonl", split_size=split_size)
    assert repr(list(result)) == repr(list(enumerate(values)))


@pytest.mark.parametrize(
    ("values", "column"), [([1, 2.5], [1.0, 2.5]), ([1, 2**64], [1, 2**64]), ([{}, {"a": 1}], None)]
)
def test_an_output_of_varying_types_is_a_table_where_one_type_holds_them(values, column):
    rows = source(lines({"v": value} for value in values))
    result = raymr.run(Job(), rows, "out", output_format="jsonl", split_size=10**6)
    got = result.to_arrow()["v"].to_pylist(maps_as_pydicts="strict")
    assert got == (column or values)


@pytest.mark.parametrize(
    ("value", "named"),
    [(float("nan"), "nan"), ([1.0, float("inf")], "inf"), pytest.param(10**5000, "int", id="big")],
)
def test_a_value_that_json_lacks_is_named(value, named):
    with pytest.raises(raymr.JobError, match=named) as caught:
        raymr.run(Job(), raymr.from_items([{"v": value}]), "out", output_format="jsonl")
    assert "'v'" in str(caught.value)


def test_hive_folders_give_a_column_of_text(tmp_path):
    (tmp_path / "day=07").mkdir()
    (tmp_path / "day=07/a.jsonl").write_text('{"n": 1}\n{"n": 2, "day": 8}\n')
    rows = raymr.run(raymr.Job(), raymr.read_jsonl(tmp_path), runner="inline")
    assert list(rows) == [{"n": 1, "day": "07"}, {"n": 2, "day": 8}]
