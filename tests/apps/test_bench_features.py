"""`raymr bench --features` at a tiny scale: the engines agree, stay warm and can be reused."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raymr.apps import bench
from raymr.apps.bench import process
from raymr.apps.bench.answers import read_answer
from raymr.apps.bench.engines import FEATURE_ENGINES
from raymr.apps.bench.features import FEATURES

TINY = ["--scale", "0.001", "--repeat", "1"]
INSTALLED = [name for name, engine in FEATURE_ENGINES.items() if engine.installed]


def answer(folder, feature, **columns):
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "part.parquet")
    return read_answer(folder, FEATURES[feature])


def table(printed):
    rows = printed.partition("\n\n")[0].splitlines()[1:]
    return {row.split()[0]: " ".join(row.split()[3:]) for row in rows}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["tuple-keys", "to-csv", "grep", "iterate"], id="some"),
        pytest.param(list(FEATURES), marks=pytest.mark.by_hand, id="all"),
    ],
)
def test_the_engines_agree(tmp_path, capsys, monkeypatch, names):
    homes, environment = [], process.environment
    monkeypatch.setattr(process, "environment", lambda h: homes.append(h) or environment(h))
    flags = ["--data", str(tmp_path), "--json", str(tmp_path / "times.json")]

    code = bench.main([*TINY, *flags, "--features", ",".join(names)])

    printed = capsys.readouterr().out
    assert code == 0, printed
    assert list(table(printed)) == names
    results = json.loads((tmp_path / "times.json").read_text())["workloads"]
    for name, each in results.items():
        done = [engine for engine, found in each["engines"].items() if found["status"] == "done"]
        assert done == [e for e in INSTALLED if name in FEATURE_ENGINES[e].workloads], printed
        assert each["answers"] == "agree" and each["engines"]["raymr"]["answer"]["rows"], name
    assert len(homes) == len(INSTALLED) and not any(home.exists() for home in homes)
    orders = pq.read_table(results["tuple-keys"]["files"][0]).to_pylist()
    counts = Counter((order["city"], order["user"] % 50) for order in orders)
    cities, users = zip(*counts)
    expected = answer(tmp_path / "counts", "tuple-keys", a=cities, b=users, c=[*counts.values()])
    assert results["tuple-keys"]["engines"]["raymr"]["answer"] == vars(expected)


@pytest.fixture
def runs(monkeypatch):
    """Stands in for the engines, and lists their runs. An engine in `failing` fails."""

    class Runs(list):
        failing = ()

    def run(self, workload, files, output):
        made.append((self.engine.name, workload))
        if self.engine.name in made.failing:
            raise process.Failed("no luck")
        answer(Path(output), workload, key=["a"], value=[1])
        return {"raymr": 0.5, "raymr-cli": 0.6, "ray-data": 4.0}.get(self.engine.name, 1.5)

    made = Runs()
    monkeypatch.setattr(process.EngineProcess, "run", run)
    monkeypatch.setattr(process.Engine, "installed", True)
    return made


def test_a_row_has_each_time_and_the_better_peer_over_raymr(runs, capsys):
    assert bench.main([*TINY, "--features", "parquet,from-items,inline"]) == 0

    assert table(capsys.readouterr().out) == {
        "parquet": "0.500 s 0.600 s 4.00 s 1.50 s 3.00x agree",
        "from-items": "0.500 s - 4.00 s 1.50 s 3.00x agree",
        "inline": "0.500 s 0.600 s 4.00 s 1.50 s 3.00x agree",
    }
    assert {engine for engine, feature in runs if feature == "inline"} == {"raymr", "raymr-cli"}


def test_only_the_peers_are_reused_and_the_command_line_may_not_fail(runs, tmp_path, capsys):
    flags = [*TINY, "--features", "chain"]
    assert bench.main([*flags, "--json", str(tmp_path / "j")]) == 0
    capsys.readouterr()
    runs.clear()
    runs.failing = ["raymr-cli"]

    assert bench.main([*flags, "--reuse", str(tmp_path / "j")]) == 1
    assert table(capsys.readouterr().out) == {"chain": "0.500 s failed 4.00 s* 1.50 s* 3.00x agree"}
    assert {engine for engine, _ in runs} == {"raymr", "raymr-cli"}


def test_a_score_counts_to_seven_digits_and_a_path_by_its_name(tmp_path):
    one, same, *others = (
        answer(tmp_path / str(number), "tfidf", document=[path], tfidf=[score])
        for number, (path, score) in enumerate(
            [("/a/x", 0.3), ("file:///b/x", 0.1 + 0.2), ("/a/y", 0.3), ("/a/x", 0.30001)]
        )
    )

    assert one == same and one not in others


@pytest.mark.parametrize(
    "flags",
    [
        ["--features", "csv,xml"],
        ["--features", "--workloads", "sort"],
        ["--features", "--engines", "duckdb"],
        ["--features", "--faults"],
        ["--engines", "raymr-cli"],
    ],
)
def test_bad_usage_is_refused_in_one_line(capsys, flags):
    assert bench.main(flags) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "--features" in line
