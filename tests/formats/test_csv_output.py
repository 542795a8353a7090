"""CSV outputs: no cell forges a row or runs as a formula, and all read back."""

import csv
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raymr
from raymr import Job

pytestmark = pytest.mark.usefixtures("inline")

FORMULAS = ["=1+1", " =A1", "\t=A1", "\r=A1", "+A1", "-2+3", "@SUM(A1)", "\uff1d1", "-1|cmd", "'=1"]
ORDINARY = [
    "-5",
    "+5",
    "-1.5e3",
    "-5%",
    "-$1,000.50",
    "@name",
    "-",
    "--",
    "a=1",
    "'tis",
    "'-5",
    "é",
]


def write(rows, folder, **options):
    source = raymr.from_items(rows)
    return raymr.run(Job(partitions=1), source, f"{folder}/out", output_format="csv", **options)


def cells(result):
    with open(result.files[0], newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_are_counted_and_restored(tmp_path):
    rows = [{"t": text, "n": -1} for text in FORMULAS + ORDINARY]
    result = write(rows, tmp_path)
    shown = ["'" + text for text in FORMULAS] + ORDINARY
    assert cells(result) == [["t", "n"], *([text, "-1"] for text in shown)]
    assert result.stats.guarded_cells == len(FORMULAS)
    assert list(raymr.read_result(tmp_path / "out")) == rows


def test_names_and_bytes_are_guarded_too(tmp_path):
    result = write([{"=a": b"=1"}], tmp_path)
    assert cells(result) == [["'=a"], ["'=1"]]
    assert list(result) == [{"=a": b"=1"}]


def test_a_part_that_is_written_again_is_guarded_and_counted_once(tmp_path):
    rows = [{"t": "=1", "n": 1}, {"t": "=2", "n": 2.5}]
    job, numbers = Job(lambda n: [rows[n]]), raymr.from_items([0, 1])
    result = raymr.run(job, numbers, tmp_path / "out", output_format="csv", split_size=1)
    assert cells(result)[1:] == [["'=1", "1.0"]]
    assert (list(result), result.stats.guarded_cells) == (rows, 2)


@given(st.lists(st.none() | st.text("'=-+@5(a,;\" \t\r\n\\\0\ufeff", max_size=5), min_size=1))
@settings(max_examples=30)
def test_any_text_reads_back(texts):
    with tempfile.TemporaryDirectory() as folder:
        result = write([{"t": text} for text in texts], folder, workers=1)
        assert [row["t"] for row in result] == texts
        assert len(cells(result)) == len(texts) + 1


def test_quoted_lines_read_back_across_blocks_and_splits(tmp_path):
    rows = [{"n": n, "t": '"\n7,x\n' * (n % 50) * (1 + 5000 * (n == 99))} for n in range(3000)]
    result = write(rows, tmp_path, compression="bzip2")
    again = raymr.run(Job(lambda row: [row]), result, memory="1MB")
    assert list(again) == rows


@pytest.mark.parametrize("output_format", ["text", "csv", "jsonl"])
def test_a_key_cannot_forge_a_record(tmp_path, output_format):
    pairs = [("a\t1\nb", 2), ('a",1\r\n"b', 3), ('a"}\n{"key": "b', 4), ("\\N", 5), ("", 6)]
    raymr.run(Job(), raymr.from_items(pairs), tmp_path / "out", output_format=output_format)
    assert list(raymr.read_result(tmp_path / "out")) == pairs
