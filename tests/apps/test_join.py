"""join, against DuckDB."""

import random
import subprocess
import sys
from collections import Counter

import duckdb
import pyarrow as pa
import pytest

import raymr
from raymr.apps import join

pytestmark = pytest.mark.usefixtures("inline")


def joined(left, right, on="id", **flags):
    sources = {"a": raymr.from_items(left), "b": raymr.from_items(right)}
    return list(join.job(sources, on, **flags))


@pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
@pytest.mark.parametrize("on", ["id", "id,day"])
def test_repeated_null_and_unmatched_keys(how, on):
    pick = random.Random(1).choice
    a, b = (
        [{"id": pick(ids), "day": pick(["x", "y", None]), "source": n} for n in range(40)]
        for ids in ([None, 0, 1, 2, 3], [None, 0, 2, 3, 4])
    )
    db = duckdb.connect()
    db.register("l", pa.Table.from_pylist(a))
    db.register("r", pa.Table.from_pylist(b))
    expected = db.sql(f"select * from l {how} join r using ({on})").fetchall()

    found = joined(a, b, on, how=how)

    assert Counter(tuple(row.values()) for row in found) == Counter(expected)


def test_no_column_hides_another():
    left, right = [{"id": 1, "x": "a"}], [{"ref": 1, "id": "b", "x": "c", "x_right": "d"}]

    assert joined(left, right, right_on="ref") == [
        {"id": 1, "x": "a", "id_right": "b", "x_right_right": "c", "x_right": "d"}
    ]


def test_json_fields_that_come_late_or_vary_in_type(tmp_path):
    (tmp_path / "a").write_text('{"id": 1}\n{"id": 2, "x": 1}\n')
    (tmp_path / "b").write_text('{"id": 1, "y": 5}\n{"id": 2, "x": 2, "y": "five"}\n')

    found = join.job({name: raymr.read_jsonl(tmp_path / name) for name in "ab"}, "id")

    assert sorted(found, key=lambda row: row["id"]) == [
        {"id": 1, "x": None, "y": 5, "x_right": None},
        {"id": 2, "x": 1, "y": "five", "x_right": 2},
    ]


def test_tables_of_keys_alone_and_empty_ones():
    assert joined([{"id": 1}], [{"id": 1}, {"id": 1}]) == [{"id": 1}] * 2
    assert joined([{"id": 1, "x": 2}], [], how="left") == [{"id": 1, "x": 2}]


def test_csv_files_on_the_command_line(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n007,Ada\n,Bo\n7,Cy\n")
    (tmp_path / "b.csv").write_text("name;ID\nOslo;007\nRome;\n")
    command = [sys.executable, "-m", "raymr", "run", "join", "a.csv", "b.csv", "--on", "id"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == "id\tname\tname_right\n007\tAda\tOslo\n", done.stderr


def test_csv_digits_are_not_joined_with_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,Ada\n")
    sources = {"a": raymr.read_csv(tmp_path / "a.csv"), "b": raymr.from_items([{"id": 1}])}

    with pytest.raises(raymr.Error, match="types="):
        join.job(sources, "id")


def test_bad_usage():
    with pytest.raises(raymr.UsageError, match="two inputs, and got 1"):
        join.job({"a": raymr.from_items([])}, "id")
    with pytest.raises(raymr.UsageError, match="same number of columns"):
        joined([], [], right_on="a,b")
    with pytest.raises(raymr.Error, match="no column 'id'"):
        joined([{"id": 1}], [{"ref": 1}])
