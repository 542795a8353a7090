"""Runs the real command, in a folder with some inputs and apps."""

import subprocess
import sys

import pytest

APPS = '''
from __future__ import annotations

import atexit, os, threading, time
from pathlib import Path
from typing import Literal

import raymr

print("printed at import")
lock = threading.Lock()
number = 7


def words(line):
    for word in line.split():
        raymr.context().count("words")
        yield word, 1


def loud(line):
    print("printed by Python")
    os.write(1, b"printed by C\\n")
    atexit.register(print, "printed at exit")
    return words(line)


def locking(line):
    with lock:
        yield line, 1


def sleeping(line):
    Path("started").touch()
    time.sleep(200)


job = raymr.Job(words, raymr.Sum(), sort=True)
chain = [job, raymr.Job(lambda pair: [pair[::-1]], raymr.Collect(), sort=True)]
noisy = raymr.Job(loud, raymr.Sum(), sort=True)
unpicklable = raymr.Job(locking, raymr.Sum())
failing = raymr.Job(lambda line: [(line, 1 // (line != "the dog"))], raymr.Sum())
asleep = raymr.Job(sleeping)


def flags(
    least: int,
    ratio=0.5,
    tag: list[int] | None = None,
    where: Path = Path("."),
    mode: Literal["a", "b"] = "a",
    on: bool = True,
    other: NotImported = None,
):
    """Shows 100% of its flags."""
    seen = repr((least, ratio, tag, where.name, mode, on, other))
    return raymr.Job(lambda line: [(seen, 1)], raymr.Max())


def loop(source, rounds: int = 1):
    counts = raymr.run(job, source)
    Path("looped").touch()
    for _ in range(rounds):
        counts = raymr.run(raymr.Job(lambda pair: [(pair[0], 2 * pair[1])]), counts)
    return counts


def clash(workers: int = 1):
    return job


def forgetful():
    pass


def raising():
    raise KeyError("mine")
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, inline):
    (tmp_path / "a.txt").write_text("the cat\nthe dog\n")
    (tmp_path / "mine.py").write_text(APPS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command():
    return [sys.executable, "-P", "-m", "raymr"]


@pytest.fixture
def cli(command):
    def run(words, code=0):
        done = subprocess.run([*command, *words.split()], capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    return run
