"""A batched mapper that takes the records of several files in one table."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raymr
from raymr import Job, batched

pytestmark = pytest.mark.usefixtures("inline")
LINES = [[f"{file}.{line}" * (line != 1) for line in range(file % 4)] for file in range(40)]


@pytest.fixture
def source(tmp_path):
    for number, lines in enumerate(LINES):
        (tmp_path / f"{number:02}.txt").write_text("".join(f"{line}\n" for line in lines))
    return raymr.read_text(tmp_path)


@pytest.mark.parametrize(("size", "sizes"), [(None, [60]), (25, [25, 25, 10])])
def test_tables_span_files_and_keep_every_line_in_order(source, size, sizes):
    def whole(table):
        return {"key": [raymr.context().path], "value": [table["text"].to_pylist()]}

    job = Job(batched(whole, size, mix_files=True))
    paths, tables = zip(*raymr.run(job, source, split_size="1MB"))

    assert set(paths) == {None}
    assert list(map(len, tables)) == sizes
    assert [line for table in tables for line in table] == [x for file in LINES for x in file]


@pytest.mark.parametrize("size", [None, 10])
def test_files_with_other_columns_get_tables_of_their_own(tmp_path, size):
    for number, name in enumerate("aaba"):
        pq.write_table(pa.table({name: [number]}), tmp_path / f"{number}.parquet")

    def shown(table):
        return {"key": [table.column_names[0]], "value": [table.column(0).to_pylist()]}

    job = Job(batched(shown, size, mix_files=True))
    found = raymr.run(job, raymr.read_parquet(tmp_path), split_size="1MB")

    assert list(found) == [("a", [0, 1]), ("b", [2]), ("a", [3])]


def test_a_record_that_is_skipped_names_its_own_file_and_line(source, tmp_path):
    def picky(table):
        if "7.2" in table["text"].to_pylist():
            raise ValueError("no")
        return table

    job = Job(batched(picky, mix_files=True))
    result = raymr.run(job, source, split_size="1MB", skip_bad_records=1)

    assert list(result) == [line for file in LINES for line in file if line != "7.2"]
    [bad] = result.skipped()
    assert (bad["file"], bad["position"]) == (str(tmp_path / "07.txt"), 3)


def test_files_whose_values_fit_no_one_column_get_tables_of_their_own(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n{"x": 1.5}\n')
    (tmp_path / "b.jsonl").write_text('{"x": {"a": 1}}\n{"x": {"b": 2}}\n')

    job = Job(batched(lambda table: table, mix_files=True))
    found = raymr.run(job, raymr.read_jsonl(tmp_path), split_size="1MB")

    assert [row["x"] for row in found] == [1, 1.5, {"a": 1}, {"b": 2}]


def test_an_error_names_the_first_and_the_last_file_of_its_table(source):
    job = Job(batched(lambda table: 1 / 0, mix_files=True))

    with pytest.raises(raymr.JobError, match=r"01\.txt, line 1 and ends at \S*39\.txt, line 3"):
        raymr.run(job, source, split_size="1MB")
