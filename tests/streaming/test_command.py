"""`raymr.command` among the other parts of a job: its input, its output and its files."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import raymr
from raymr import Job, command, from_items, read_text
from raymr.errors import InputError, JobError, UsageError

pytestmark = pytest.mark.usefixtures("inline")

TEXT = "".join(f"w{n % 7} é{n % 3} w{n % 11}\n" for n in range(200))
COUNTS = Counter(TEXT.split())
WORDS = ["awk", '{for (i = 1; i <= NF; i++) print $i "\t1"}']
ADD = ["awk", "-F\t", '{n[$1] += $2} END {for (k in n) print k "\t" n[k]}']


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text(TEXT)


def sh(script, **options):
    return command(["sh", "-c", script], **options)


def printed(step, items=("x",)):
    return list(raymr.run(Job(step), from_items(items)))


def words(line):
    return [(word, 1) for word in line.split()]


def total(key, values):
    yield key, sum(map(int, values))


@pytest.mark.parametrize("runner", ["inline", "threads", "ray"])
def test_commands_work_beside_every_other_part(runner, leaves_no_scratch):
    mapper, add = command(WORDS), command(ADD)
    for job in [
        Job(mapper, add, combiner=add, partitions=2),
        Job(mapper, total),
        Job(mapper, raymr.Count()),
        Job(words, total, combiner=add),
        Job(words, add, combiner=total),
        [Job(words, raymr.Sum()), Job(command("cat"), add)],
    ]:
        with raymr.run(job, read_text("in.txt"), runner=runner, split_size=1000) as result:
            assert {key: int(n) for key, n in result.to_dict().items()} == COUNTS


@pytest.mark.parametrize("descending", [False, True])
def test_a_reducer_reads_keys_in_order(descending):
    job = Job(command(WORDS), command("uniq"), sort=True, descending=descending, partitions=3)
    result = raymr.run(job, read_text("in.txt"), split_size=500)
    assert [key for key, _ in result] == sorted(COUNTS, reverse=descending)


def test_rows_are_lines_of_fields():
    rows = [{"city": "b", "n": 1, "note": None}, {"city": "a", "n": 2, "note": "x"}]
    assert printed(command("cat"), rows) == [("b", "1\t"), ("a", "2\tx")]
    job = Job(key="city", reducer=command("cat"))
    assert list(raymr.run(job, from_items(rows))) == [("a", "2\tx"), ("b", "1\t")]


@pytest.mark.parametrize("keys", [[1, 2], [("a", 1), ("a", 2)], [("a", 1), (2, "b")], [None, "a"]])
def test_a_combiner_keeps_the_type_of_its_keys(keys):
    job = Job(None, total, combiner=command("cat"))
    assert raymr.run(job, from_items([(k, 2) for k in keys * 2])).to_dict() == dict.fromkeys(
        keys, 4
    )


@pytest.mark.parametrize(
    ("keys", "line", "problem"),
    [
        ([1, "1"], "cat", "1 and '1' are the same as text"),
        ([None, ""], "cat", "None and '' are the same as text"),
        ([("a",), ("a", "b")], "cat", "different numbers of fields"),
        (["a"], "tr a b", "changed a key to 'b'"),
    ],
)
def test_a_combiner_cannot_move_values_to_another_key(keys, line, problem):
    job = Job(lambda _: [(key, 1) for key in keys], total, combiner=command(line))
    with pytest.raises(JobError, match=problem):
        raymr.run(job, from_items([0]))


@pytest.mark.parametrize(
    ("items", "sign"),
    [
        ([("a\tb", 1)], "tab"),
        ([("a", "b\nc")], "line ending"),
        ([("a", b"b\rc")], "line ending"),
        (["a\nb"], "line ending"),
        ([{"a": "x", "b": "y\tz"}], "tab"),
        ([("a", ("b\tc", 1))], "tab"),
        ([("a", ("b\tc", 1)), ("a", 2)], "tab"),
        ([("a", "b\nc"), ("a", 2)], "line ending"),
    ],
)
def test_a_value_cannot_forge_a_record_or_a_field(items, sign):
    with pytest.raises(JobError, match=f"has a {sign} in it"):
        printed(command("cat"), items)


def test_a_reducer_is_not_sent_a_forged_record():
    with pytest.raises(JobError, match="has a line ending"):
        raymr.run(Job(None, command("cat")), from_items([("a", "1\nb\t2")]))


def test_a_last_value_may_hold_tabs_and_a_line_may_be_empty():
    assert printed(command("cat"), [("a", "b\tc"), ("", "")]) == [("a", "b\tc"), ("", "")]


@pytest.mark.parametrize("data", [b"a\r\nb\r\n", b"a\n\n\nb", b"\n", b"a\rb\n"])
def test_cat_gives_the_lines_that_python_would_get(data):
    Path("in.txt").write_bytes(data)
    lines = list(raymr.run(Job(), read_text("in.txt")))
    assert [key for key, _ in raymr.run(Job(command("cat")), read_text("in.txt"))] == lines


def test_bytes_pass_unchanged_or_are_refused():
    items = [(b"\xff\x00", b"\xe9\\n")]
    job = Job(command("cat", binary=True), command("cat", binary=True))
    assert list(raymr.run(job, from_items(items))) == items
    with pytest.raises(JobError, match=r"not UTF-8\. Give it binary=True"):
        printed(command("cat"), items)


def test_a_mapper_is_told_its_file_when_small_files_are_packed():
    names = [f"{n}.log" for n in range(5)]
    for name in names:
        Path(name).write_text(f"{name}\n")
    mapper = sh('while read l; do printf "%s\t%s\n" $l $mapreduce_map_input_file; done')
    result = raymr.run(Job(mapper), read_text("*.log"), workers=1)
    assert result.to_dict() == {name: f"file:{os.path.abspath(name)}" for name in names}


def test_variables_come_from_the_caller_the_task_and_env(monkeypatch):
    monkeypatch.setenv("OUTER", "outer")
    monkeypatch.setenv("OWN", "hidden")
    reducer = sh("echo $OUTER $OWN $mapreduce_task_ismap $mapred_reduce_tasks", env={"OWN": "a=b"})
    result = raymr.run(Job(None, reducer, partitions=2), from_items([(1, 1)]))
    assert list(result) == [("outer a=b false 2", "")]


@pytest.mark.parametrize("runner", ["inline", "ray"])
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_files_folders_and_archives_are_shipped_as_they_were(runner, kind, leaves_no_scratch):
    Path("lib/deep").mkdir(parents=True)
    Path("lib/deep/word").write_text("deep\n")
    Path("go").write_text("cat lib/deep/word other packed/deep/word; ls")
    Path("one").write_text("one\n")
    archive = shutil.make_archive("lib", kind, "lib")
    step = command("./go", files=["lib", "one#other"], archives=f"{archive}#packed")
    shutil.rmtree("lib")
    with raymr.run(Job(step), from_items(["x"]), runner=runner) as result:
        assert [key for key, _ in result] == ["deep", "one", "deep", "go", "lib", "other", "packed"]


@pytest.mark.parametrize("whole_path", [False, True])
def test_a_changed_script_refuses_resume(whole_path):
    def run():
        job = Job(
            command(["sh", os.path.abspath("go.sh") if whole_path else "go.sh"]), command("false")
        )
        raymr.run(job, read_text("in.txt"), "out", resume=True, attempts=1)

    Path("go.sh").write_text("sort")
    for _ in range(2):
        with pytest.raises(JobError, match="exited with code 1"):
            run()
    Path("go.sh").write_text("cat")
    with pytest.raises(UsageError, match="changed"):
        run()


@pytest.mark.parametrize(
    ("line", "options", "problem"),
    [
        ("", {}, "text or a list of words"),
        ("awk '{", {}, "never closed"),
        ("sort | uniq", {}, "no shell"),
        ("bin/tool", {}, "has no bin/tool"),
        ("cat", {"env": {"A": 1}}, "variable A"),
        ("cat", {"env": {"A=B": "c"}}, "cannot be called 'A=B'"),
        ("cat", {"env": "A=b"}, "takes a dict"),
        ("cat", {"files": 3}, "files= takes a path"),
        ("cat", {"files": "absent"}, "Cannot ship .*absent"),
        ("cat", {"archives": "in.txt"}, "not a zip, jar or tar"),
    ],
)
def test_bad_arguments_are_refused_by_name(line, options, problem):
    with pytest.raises((UsageError, InputError), match=problem):
        command(line, **options)


def test_a_program_that_cannot_start_is_named():
    with pytest.raises(JobError, match="mapper no-such-tool: it is neither on the PATH"):
        printed(command("no-such-tool"))
    Path("dos").write_bytes(b"#!/bin/sh\r\ncat\r\n")
    with pytest.raises(JobError, match="carriage return"):
        printed(command("dos"))
