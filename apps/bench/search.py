"""`raymr bench --search`: the search app's build and queries, beside SQLite FTS5 and Tantivy."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median, quantiles

from . import report
from .corpus import KINDS, Corpus, survey
from .engines import RAYMR, Engine
from .process import EngineProcess, Failed, TimedOut

ENGINES = (
    replace(RAYMR, module="on_raymr_search"),
    Engine("fts5", "on_fts5", ()),
    Engine("tantivy", "on_tantivy", (), ("tantivy",)),
)

_NOTES = """\
A build starts in a new process and ends with the index and the text on the disk. raymr's includes
finding the files and starting Ray, if it uses Ray; the peers get a list, and store positions too.
A query gives the 10 best by BM25 for any of 1 to 3 words, warm and in process. raymr's includes
reading the manifest, each word's count and 10 highlighted snippets; the peers' give names alone.
Compared: which of the ASCII documents match each query. The engines' BM25 constants differ."""


@dataclass(frozen=True)
class _Figures:
    build: float
    size: int
    seconds: list[float]
    """Of each query."""
    answers: list[list[int]]


def measure(documents: Path, folder: Path, repeat: int, timeout: float) -> int:
    """Runs one engine at a time, prints the table, and returns the exit code."""
    corpus = survey(documents)
    corpus.save(saved := folder / "corpus.json")
    done, absent = dict[str, _Figures](), []
    for engine in ENGINES:
        if not engine.installed:
            absent.append(
                f"{engine.name}: missing. Add it with: pip install '{engine.requirement}'"
            )
            continue
        try:
            done[engine.name] = _measure(engine, saved, repeat, timeout)
        except (Failed, TimedOut) as error:
            absent.append(f"{engine.name}: failed: {error}")
    differences = _differences(corpus, done)
    verdict = "differ" if differences else "agree" if len(done) > 1 else "were not compared"
    machine = report.this_machine(list(ENGINES))
    machine.versions["sqlite"] = sqlite3.sqlite_version
    print(*_table(done), *absent, "", *_ratios(done), *differences[:5], _NOTES, sep="\n")
    print(*report.describe(machine), sep="\n")
    print(
        f"{len(corpus.files):,} documents, {corpus.size / 1e6:,.1f} MB, {len(corpus.queries)} "
        f"queries, builds are medians of {repeat}. The answers {verdict}."
    )
    return 0 if RAYMR.name in done and not differences else 1


def _measure(engine: Engine, corpus: Path, repeat: int, timeout: float) -> _Figures:
    index, results = corpus.with_name("index"), corpus.with_name("results.json")
    builds = []
    for _ in range(repeat):
        shutil.rmtree(index, ignore_errors=True)
        index.mkdir()
        with closing(EngineProcess(engine, timeout)) as process:
            builds.append(process.run("build", [corpus], index))
        print(f"build on {engine.name}: {builds[-1]:.2f} s", file=sys.stderr)
    with closing(EngineProcess(engine, timeout)) as process:
        process.run("query", [corpus, index], results)
    size = sum(file.stat().st_size for file in index.rglob("*") if file.is_file())
    return _Figures(median(builds), size, **json.loads(results.read_text()))


def _differences(corpus: Corpus, done: dict[str, _Figures]) -> list[str]:
    return [
        f"Other documents match {' '.join(words)!r}: "
        + ", ".join(f"{count} on {name}" for name, (count, _) in zip(done, answers))
        for words, *answers in zip(corpus.queries, *(each.answers for each in done.values()))
        if any(answer != answers[0] for answer in answers)
    ]


def _table(done: dict[str, _Figures]) -> list[str]:
    rows = [["engine", "build", "index", "query median", "p95", *(f"{k} p95" for k in KINDS)]]
    for name, each in done.items():
        kinds = [each.seconds[number :: len(KINDS)] for number in range(len(KINDS))]
        times = [median(each.seconds), *map(_p95, [each.seconds, *kinds])]
        row = [name, f"{each.build:.2f} s", f"{each.size / 1e6:,.1f} MB"]
        rows.append(row + [f"{seconds * 1000:.2f} ms" for seconds in times])
    return report.aligned(rows)


def _ratios(done: dict[str, _Figures]) -> list[str]:
    ours = done.get(RAYMR.name)
    return [
        f"Against {name}, raymr's build takes {ours.build / theirs.build:.2f}x the time and its "
        f"queries are {_p95(theirs.seconds) / _p95(ours.seconds):.2f}x as fast at p95."
        for name, theirs in done.items()
        if ours and theirs is not ours and theirs.answers == ours.answers
    ]


def _p95(seconds: list[float]) -> float:
    return quantiles(seconds, n=20, method="inclusive")[-1]
