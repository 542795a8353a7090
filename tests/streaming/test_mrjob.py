"""The command lines that mrjob makes for Hadoop give what mrjob's own runner gives."""

import random
import sys
from pathlib import Path

import pytest

import raymr
from raymr.cli.main import main

pytest.importorskip(
    "mrjob.local",
    reason="mrjob needs setuptools from Python 3.12 on, and standard-pipes from 3.13 on",
)

from streaming import mrjobs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:mrjob")


@pytest.fixture
def books(tmp_path):
    chance = random.Random(6)
    words = [f"{stem}{n}" for stem in ("é", 'a"b', "back\\slash", "鲸") for n in range(30)]
    (folder := tmp_path / "books").mkdir()
    for name in "abc":
        lines = (" ".join(chance.choices(words, k=chance.randrange(8))) for _ in range(40))
        (folder / f"{name}.txt").write_text("\n".join(lines), "utf-8")
    return folder


def runner_of(job, kind, books, output):
    flags = ["--no-conf", "--no-bootstrap-mrjob", "--hadoop-version", "3.4.0"]
    flags += ["--python-bin", sys.executable, "--cmdenv", f"JOB={job.__name__}"]
    flags += ["--local-tmp-dir", f"{output}.tmp", "--step-output-dir", f"{output}.steps"]
    return job(["-r", kind, *flags, "-o", str(output), str(books)]).make_runner()


def lines_in(folder):
    return sorted(line for part in folder.glob("part-*") for line in part.read_bytes().splitlines())


@pytest.mark.parametrize("job", [mrjobs.Spectrum, mrjobs.Index])
def test_a_job_of_several_steps_gives_the_same_lines_and_counters(job, books, tmp_path, inline):
    with runner_of(job, "inline", books, tmp_path / "own") as runner:
        runner.run()
        expected = [
            {f"{group}.{name}": n for group, own in step.items() for name, n in own.items()}
            for step in runner.counters()
        ]

    counters = []
    with runner_of(job, "local", books, tmp_path / "out") as runner:
        for step in range(len(expected)):
            # This runner shares the method with the Hadoop one, and needs no Hadoop.
            flags = runner._hadoop_streaming_jar_args(step)
            assert main(["stream", "-D", "mapreduce.job.reduces=2", *flags]) == 0
            output = Path(flags[flags.index("-output") + 1].removeprefix("file://"))
            counters.append(raymr.read_result(output).counters)

    assert lines_in(tmp_path / "out") == lines_in(tmp_path / "own")
    assert len(lines_in(tmp_path / "out")) > 2
    assert counters == expected
    assert counters[0]
