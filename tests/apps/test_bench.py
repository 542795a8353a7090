"""`raymr bench` on real engines at a tiny scale, and the check that their answers agree."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raymr.apps import bench
from raymr.apps.bench import corpus, datasets, on_raymr, process, search, service
from raymr.apps.bench.answers import read_answer
from raymr.apps.bench.engines import ENGINES
from raymr.apps.bench.memory import PeakMemory
from raymr.apps.bench.outputs import WrongOutput
from raymr.apps.bench.workloads import WORKLOADS

TINY = ["--scale", "0.0005", "--repeat", "1"]
PAIR = [*TINY, "--engines", "raymr,ray-data"]
ROWS = [("a", 1), ("b", 12), ("c", 3)]


def write_parts(folder, *parts, types=("string", "int64")):
    folder.mkdir()
    schema = pa.schema(zip(("key", "value"), types))
    for number, rows in enumerate(parts):
        table = pa.Table.from_pylist([{"key": k, "value": v} for k, v in rows], schema)
        pq.write_table(table, folder / f"part-{number:05}.parquet")
    return folder


def write_lines(folder, *parts):
    folder.mkdir()
    for number, data in enumerate(parts):
        (folder / f"part-{number:05}").write_bytes(data)
    return folder


@pytest.fixture
def replies(monkeypatch):
    """Stands in for the engines. Each name maps to its runs: rows to write, or an error.

    A run takes the seconds under its option or its name in `script["seconds"]`, or else 3.
    """
    script = {"seconds": {"raymr": 1.0}}

    def run(self, workload, files, output):
        reply = script[self.engine.name].pop(0)
        if isinstance(reply, BaseException):
            raise reply
        write_parts(output, reply)
        seconds = script["seconds"]
        return seconds.get(self.engine.option, seconds.get(self.engine.name, 3.0))

    monkeypatch.setattr(process.EngineProcess, "run", run)
    return script


@pytest.fixture
def nothing_left_behind(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        homes = []
        environment = process.environment
        monkeypatch.setattr(tempfile, "tempdir", folder)
        for module in (process, service):
            monkeypatch.setattr(module, "environment", lambda h: homes.append(h) or environment(h))
        yield
        assert homes and not any(home.exists() for home in homes)
        assert os.listdir(folder) == []
        for each in psutil.process_iter(["environ"]):
            assert (each.info["environ"] or {}).get("HOME") not in map(str, homes)


@pytest.fixture
def by_hand(tmp_path):
    """The input of each workload that has Python functions, and the answer that it must give."""
    documents = write_lines(tmp_path / "documents", b"The \xe9 cat, the", b"")
    write_lines(documents / "a b%", b"cat 9")
    (documents / "a b%" / ".hidden").write_text("dog")
    table = pa.table({"l_partkey": [1, 2, 1, 2, 2], "l_orderkey": [4, 9, 1, 2, 3]})
    pq.write_table(table, tmp_path / "lineitem.parquet")
    inner, outer = "a b%/part-00000", "part-00000"
    index = [("9", [inner]), ("cat", [inner, outer]), ("the", [outer])]
    text = write_lines(tmp_path / "text", ' a\tb\u00a0a  "c,\n\nb\fa\n'.encode())
    counts = [("a", 3), ("b", 2), ('"c,', 1)]
    cases = {
        "wordcount": (text, counts, ("string", "int64")),
        "wordcount-batched": (text, counts, ("string", "int64")),
        "median": (tmp_path / "lineitem.parquet", [(1, 2.5), (2, 3.0)], ("int64", "double")),
        "index": (documents, index, ("string", pa.list_(pa.string()))),
    }
    return {
        name: (
            datasets.files_at(source),
            read_answer(write_parts(tmp_path / name, rows, types=types), WORKLOADS[name]),
        )
        for name, (source, rows, types) in cases.items()
    }


def test_raymr_gives_the_answers_worked_out_by_hand(tmp_path, monkeypatch, by_hand):
    monkeypatch.setenv("RAYMR_RUNNER", "inline")
    for name, (files, answer) in by_hand.items():
        on_raymr.JOBS[name](list(map(str, files)), str(tmp_path / f"{name}-out"))
        assert read_answer(tmp_path / f"{name}-out", WORKLOADS[name]) == answer, name


@pytest.mark.parametrize(
    "peer",
    [
        "ray-data",
        *(
            pytest.param(
                name,
                marks=[
                    pytest.mark.slow,
                    pytest.mark.skipif(not ENGINES[name].installed, reason="not installed"),
                ],
            )
            for name in ("pyspark", "dask", "duckdb")
        ),
    ],
)
def test_a_peer_gives_the_answers_worked_out_by_hand(tmp_path, by_hand, peer, nothing_left_behind):
    with closing(process.EngineProcess(ENGINES[peer], 200)) as engine:
        for name, (files, answer) in by_hand.items():
            if name in ENGINES[peer].workloads:
                engine.run(name, files, tmp_path / f"{name}-out")
                assert read_answer(tmp_path / f"{name}-out", WORKLOADS[name]) == answer, name


@pytest.mark.slow
@pytest.mark.by_hand
@pytest.mark.timeout(900)
def test_all_engines_give_the_same_answers(tmp_path, capsys, nothing_left_behind):
    code = bench.main([*TINY, "--data", str(tmp_path), "--json", str(tmp_path / "times.json")])

    printed = capsys.readouterr().out
    assert code == 0, printed
    results = json.loads((tmp_path / "times.json").read_text())["workloads"]
    assert {name: each["answers"] for name, each in results.items()} == dict.fromkeys(
        WORKLOADS, "agree"
    ), printed
    statuses = {e["status"] for each in results.values() for e in each["engines"].values()}
    assert statuses <= {"done", "missing"}, printed
    assert 95_000 < results["tiny"]["input_bytes"] < 105_000
    cold, warm = (results[name]["engines"]["raymr"] for name in ("tiny-cold", "tiny"))
    assert (len(cold["seconds"]), len(warm["seconds"])) == (1, 5)
    assert cold["answer"] == warm["answer"]
    text = "".join(Path(file).read_text() for file in results["wordcount"]["files"])
    counted = write_parts(tmp_path / "counted", Counter(text.split()).items())
    expected = vars(read_answer(counted, WORKLOADS["wordcount"]))
    assert results["wordcount"]["engines"]["raymr"]["answer"] == expected
    assert results["wordcount-batched"]["engines"]["raymr"]["answer"] == expected
    assert results["sort"]["engines"]["raymr"]["answer"]["rows"] == 5000
    assert results["groupby"]["engines"]["raymr"]["answer"]["rows"] == 300
    lines = [f"{word}\t{count}\n".encode() for word, count in Counter(text.split()).items()]
    expected = vars(read_answer(write_lines(tmp_path / "lines", *lines), WORKLOADS["stream"]))
    answers = {name: each["answer"] for name, each in results["stream"]["engines"].items()}
    assert answers == dict.fromkeys(["raymr", "shell", "mrjob"], expected), printed
    assert [line.split()[:2] for line in printed.partition("\n\n")[0].splitlines()[1:]] == [
        [workload, engine] for workload, each in results.items() for engine in each["engines"]
    ]


def test_the_pipeline_keeps_files_apart_and_runs_only_its_workloads(tmp_path):
    text = write_lines(tmp_path / "some text", b"b \xe9 a", b"b a")
    flags = ["--engines", "shell", "--text", str(text), "--json", str(tmp_path / "times.json")]
    counted = write_lines(tmp_path / "counted", b"a\t2\nb\t2\n\xe9\t1\n")

    assert bench.main([*TINY, *flags]) == 0
    [result] = json.loads((tmp_path / "times.json").read_text())["workloads"].values()
    assert result["engines"]["shell"]["memory"] > 1e6 and result["engines"]["shell"]["cold"] > 0
    assert result["engines"]["shell"]["answer"] == vars(read_answer(counted, WORKLOADS["stream"]))


def test_lines_are_compared_as_bytes_in_any_order(tmp_path):
    outputs = [[b"\xe9\t1\nb\t2\n"], [b"b\t2\n", b"", b"\xe9\t1\n"], [b"\xe8\t1\nb\t2\n"]]
    one, same, other = (
        read_answer(write_lines(tmp_path / str(number), *parts), WORKLOADS["stream"])
        for number, parts in enumerate(outputs)
    )

    assert one == same != other


def test_a_peer_out_of_time_is_stopped_and_shown(capsys, nothing_left_behind):
    flags = ["--engines", "ray-data", "--workloads", "sort", "--timeout", "0.01"]

    assert bench.main([*TINY, *flags]) == 0
    assert "timed out" in capsys.readouterr().out


def test_an_error_in_an_engine_is_shown(monkeypatch, capsys, nothing_left_behind):
    monkeypatch.setitem(ENGINES, "raymr", replace(ENGINES["raymr"], module="absent"))

    assert bench.main([*TINY, "--engines", "raymr", "--workloads", "sort"]) == 1
    assert "sort on raymr: ModuleNotFoundError" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("ours", "theirs", "code", "shown"),
    [
        ([ROWS] * 3, [ROWS[::-1]] * 3, 0, "3.00x  agree"),
        ([ROWS] * 3, [[*ROWS[:2], ("c", 4)]] * 3, 1, "-  differ"),
        ([ROWS] * 3, [ROWS, ROWS, ROWS[:2]], 1, "changed from one run to the next"),
        ([ROWS] * 3, [process.Failed("no luck")], 0, "wordcount on ray-data: no luck"),
        ([process.Failed("no luck")], [ROWS] * 3, 1, "not compared"),
        ([process.TimedOut("late")], [ROWS] * 3, 1, "timed out"),
    ],
)
def test_the_exit_code_follows_the_answers(replies, capsys, ours, theirs, code, shown):
    replies.update({"raymr": ours, "ray-data": theirs})

    assert bench.main([*PAIR, "--workloads", "wordcount", "--repeat", "2"]) == code
    assert shown in capsys.readouterr().out


def saved(path, workload="wordcount"):
    return json.loads(path.read_text())["workloads"][workload]["engines"]


def test_only_a_slow_peer_is_run_once(replies, tmp_path):
    replies.update({"raymr": [ROWS] * 4, "ray-data": [ROWS] * 4})
    replies["seconds"] = {"raymr": 21.0, "ray-data": 21.0}
    flags = ["--workloads", "wordcount", "--repeat", "3", "--json", str(tmp_path / "j")]

    assert bench.main([*PAIR, *flags]) == 0
    assert [len(each["seconds"]) for each in saved(tmp_path / "j").values()] == [3, 1]


def test_tuning_keeps_the_fastest_option_that_works(replies, tmp_path):
    replies.update({"raymr": [ROWS] * 3, "ray-data": [process.Failed("no"), *[ROWS] * 15]})
    replies["seconds"]["hash_shuffle:4"] = 2.0
    flags = ["--workloads", "wordcount", "--repeat", "2", "--json", str(tmp_path / "j")]

    assert bench.main([*PAIR, *flags, "--tune"]) == 0
    found = saved(tmp_path / "j")["ray-data"]
    assert (found["option"], found["seconds"]) == ("hash_shuffle:4", [2.0, 2.0])
    assert list(found["tried"].values()) == [None, 3.0, 3.0, 3.0, 2.0, 3.0, 3.0]


def test_an_interrupted_run_shows_what_it_has(replies, tmp_path, capsys):
    replies.update({"raymr": [ROWS] * 2, "ray-data": [ROWS, KeyboardInterrupt()]})

    assert bench.main([*PAIR, "--workloads", "wordcount", "--json", str(tmp_path / "j")]) == 130
    assert list(saved(tmp_path / "j")) == ["raymr"]
    assert "1.00 s" in capsys.readouterr().out


def test_peers_are_reused_and_marked_only_where_they_still_apply(replies, tmp_path, capsys):
    earlier, chart = tmp_path / "j", tmp_path / "chart.svg"
    flags = [*PAIR, "--workloads", "wordcount"]
    again = [*flags, "--reuse", str(earlier)]
    replies.update({"raymr": [ROWS] * 8, "ray-data": [ROWS] * 6})
    assert bench.main([*flags, "--json", str(earlier)]) == 0
    replies["seconds"] = {"raymr": 0.5, "ray-data": 9.0}

    assert bench.main([*again, "--chart", str(chart)]) == 0
    assert "ray-data*" in capsys.readouterr().out
    drawing = ElementTree.parse(chart).getroot()
    assert {"ray-data*", "0.500 s", "3.00 s (6x raymr)"} <= set(drawing.itertext())
    _, ours, theirs = (bar.get("width") for bar in drawing.iterfind("{*}rect"))
    assert float(theirs) == pytest.approx(6 * float(ours), abs=0.5)

    assert bench.main([*again, "--text", __file__]) == 0
    assert "9.00 s" in capsys.readouterr().out
    assert bench.main([*again, "--scale", "0.0001"]) == 2
    earlier.write_text(earlier.read_text().replace('"ray": "', '"ray": "0.'))
    assert bench.main(again) == 0
    assert "9.00 s" in capsys.readouterr().out
    earlier.write_text(earlier.read_text().replace('"cpus": ', '"cpus": 9'))
    assert bench.main(again) == 2


def test_peak_memory_counts_descendants_and_outlasts_them():
    peak = PeakMemory(os.getpid())
    peak.sample()
    before = peak.bytes
    code = "held = b'x' * 300_000_000; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        child.stdout.readline()
        peak.reset()
        peak.sample()
        child.communicate(b"\n")
    peak.sample()

    assert peak.bytes - before > 200_000_000


def test_an_answer_ignores_order_parts_and_type_widths(tmp_path):
    one = write_parts(tmp_path / "one", ROWS)
    other = write_parts(tmp_path / "other", ROWS[2:], [], ROWS[:2], types=("large_string", "int8"))
    (other / "_SUCCESS").write_text("{}")

    assert read_answer(one, WORKLOADS["wordcount"]) == read_answer(other, WORKLOADS["wordcount"])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (ROWS, ROWS[:2]),
        ([("a", 1), ("b", 2)], [("a", 2), ("b", 1)]),
        ([("a", 1), ("a", 1)], [("b", 1), ("b", 1)]),
        ([("a", 12)], [("a1", 2)]),
        ([("", 1)], [(None, 1)]),
    ],
)
def test_other_rows_are_another_answer(tmp_path, right, wrong):
    one, other = write_parts(tmp_path / "one", right), write_parts(tmp_path / "other", wrong)

    assert read_answer(one, WORKLOADS["wordcount"]) != read_answer(other, WORKLOADS["wordcount"])


@pytest.mark.parametrize("parts", [[ROWS[::-1]], [ROWS[1:], [], ROWS[:1]]])
def test_a_sort_must_be_in_order_within_and_across_parts(tmp_path, parts):
    with pytest.raises(WrongOutput, match="out of order"):
        read_answer(write_parts(tmp_path / "out", *parts), WORKLOADS["sort"])


@pytest.mark.parametrize("dataset", datasets.GENERATORS)
def test_data_is_seeded_and_cached(tmp_path, monkeypatch, dataset):
    (tmp_path / "again").mkdir()
    first = datasets.generated(dataset, 0.0005, tmp_path)
    again = datasets.generated(dataset, 0.0005, tmp_path / "again")
    monkeypatch.delitem(datasets.GENERATORS, dataset)

    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in again]
    assert datasets.generated(dataset, 0.0005, tmp_path) == first


@pytest.mark.parametrize(
    "flags",
    [
        ["--workloads", "sort,shuffle"],
        ["--engines", "hadoop"],
        ["--engines", "raymr,shell", "--workloads", "sort"],
        ["--workloads", "sort,stream", "--engines", "shell"],
        ["--scale", "nan"],
        ["--repeat", "0"],
        ["--text", "no/such/folder"],
        ["--lineitem", __file__],
        ["--documents", __file__],
        ["--reuse", __file__, "--workloads", "tiny"],
        ["--reuse", "no/such/file", "--workloads", "tiny"],
        ["--tune", "--engines", "raymr"],
        ["--chart", "no/such/folder/chart.svg"],
        ["--data", __file__],
        ["--json", "no/such/folder/times.json"],
        ["--search", "no/such/folder"],
        ["--search", os.devnull],
        ["--search", "--service"],
        ["--service", "--nodes", "2"],
    ],
)
def test_bad_usage_is_refused_in_one_line(capsys, flags):
    assert bench.main(flags) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert flags[0] in line


def test_a_missing_peer_names_its_extra(replies, monkeypatch, capsys):
    monkeypatch.setitem(ENGINES, "ray-data", replace(ENGINES["ray-data"], imports=("absent",)))
    replies["raymr"] = [ROWS] * 2

    for name in ("pyspark", "dask", "daft", "duckdb"):
        monkeypatch.setitem(ENGINES, name, replace(ENGINES[name], imports=("absent",)))

    assert bench.main([*TINY, "--workloads", "sort"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("missing") == 5 and "raymr[bench]" in printed and "raymr[peers]" in printed
    assert bench.main(["--engines", "ray-data"]) == 2
    assert "raymr[bench]" in capsys.readouterr().err


def test_an_engine_gets_its_own_ray_and_default_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setenv("RAYMR_WORKERS", "1")

    variables = process.environment(tmp_path)

    assert variables["RAY_ADDRESS"] == "local"
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    assert variables["HOME"] == str(tmp_path)
    assert "RAYMR_WORKERS" not in variables


def test_importing_the_package_loads_no_engine():
    code = f"import sys, {bench.__name__}; assert not {{'ray', 'pyarrow'}} & set(sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_costs_of_faults_are_measured_on_the_same_answer(capsys, nothing_left_behind):
    assert bench.main(["--faults", "--scale", "0.02", "--repeat", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines] == [
        "word count with no fault",
        "a killed worker adds",
        "a killed coordinator adds",
        "journal and checksums in a sort",
        "Medians of 1. The answers agree.",
    ]


@pytest.mark.slow
def test_a_command_is_timed_with_a_service_and_without(capsys, nothing_left_behind):
    assert bench.main(["--service", "--repeat", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    names = [line.split(":")[0] for line in lines[:3]]
    assert names == ["with no service", "with a service", "speed-up"]
    assert lines[-1].endswith("The answers agree.")


@pytest.mark.slow
def test_a_service_bench_out_of_time_leaves_nothing(capsys, nothing_left_behind):
    assert bench.main(["--service", "--timeout", "0.01"]) == 1
    assert "did not end within 0.01 s" in capsys.readouterr().err


def test_the_search_engines_match_the_same_documents(tmp_path, capsys, nothing_left_behind):
    # Only raymr reads the ligature as "fi", so that document must stay out of the comparison.
    texts = [b"Fish and_chips", b"fish or NOT", "\ufb01sh".encode(), b"\xff fish", b"fish\0", b""]

    code = bench.main(["--search", str(write_lines(tmp_path / "d", *texts)), "--repeat", "1"])

    lines = capsys.readouterr().out.splitlines()
    assert code == 0, lines
    assert [line.split()[0] for line in lines[:4]] == ["engine", "raymr", "fts5", "tantivy"]
    assert lines[-1].startswith("4 documents") and lines[-1].endswith("The answers agree.")


def test_search_shows_a_difference_and_a_missing_peer(monkeypatch, capsys):
    def figures(engine, *_):
        return search._Figures(1.0, 1, [0.1] * 6, [[2, 5], [1 + (engine.name == "fts5"), 5]])

    *present, tantivy = search.ENGINES
    monkeypatch.setattr(search, "ENGINES", (*present, replace(tantivy, imports=("absent",))))
    monkeypatch.setattr(search, "_measure", figures)

    assert bench.main(["--search", *TINY]) == 1
    printed = capsys.readouterr().out
    assert "1 on raymr, 2 on fts5" in printed and "tantivy: missing" in printed
    assert "as fast" not in printed


def test_queries_are_seeded_and_of_common_and_rare_words(tmp_path):
    files = datasets.generated("documents", 0.005, tmp_path)
    spread = Counter(word for file in files for word in set(file.read_text().split()))

    queries = corpus.survey(files[0].parent).queries

    assert queries == corpus.survey(files[0].parent).queries
    assert set(map(len, queries)) == {1, 2, 3}
    common, rare = ([spread[word] for words in queries[n::3] for word in words] for n in (0, 1))
    assert min(common) > 10 * max(rare) > 0
