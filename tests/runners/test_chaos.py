"""Seeded blows to a real job's workers, coordinator, driver and files. The answer must not change.

`SEEDS="$(seq 50)" pytest -m "" tests/runners/test_chaos.py` runs more seeds.
"""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from processes import Script, wait_until

import raymr

PROGRAM = '''
import os, signal, sys, time
import raymr

def strike_in_commit(event, arguments):
    """Hits a process just before one of the commit's renames, as the file `trap` says."""
    if event == "os.rename" and os.path.exists("trap"):
        step, victim, blow = open("trap").read().split()
        if os.fspath(arguments[1]).endswith(step):
            os.remove("trap")
            os.kill(int(open("driver").read()) if victim == "driver" else os.getpid(), int(blow))
            time.sleep(2)

def arm():
    if not hasattr(sys, "armed"):
        sys.armed = sys.addaudithook(strike_in_commit)

class Arming:
    """Arms every worker that loads the job, since any of them may commit."""
    def __reduce__(self):
        return arm, ()

def words(line, _=Arming()):
    time.sleep(float(os.environ["PAUSE"]))
    raymr.context().count("lines")
    return [(word, (len(line), line[:3])) for word in line.split()]

def summarise(word, values):
    time.sleep(float(os.environ["PAUSE"]))
    raymr.context().count("words")
    yield word[0], (word, [size for size, _ in values])

def gather(letter, values):
    time.sleep(40 * float(os.environ["PAUSE"]))
    raymr.context().count("letters")
    yield letter, sorted(values)

with open("driver", "w") as file:
    file.write(str(os.getpid()))
chain = [
    raymr.Job(words, summarise, partitions=5),
    raymr.Job(None, gather, sort=True, partitions=4),
]
raymr.run(
    chain, raymr.read_text("in.txt"), sys.argv[1],
    resume=True, overwrite=True, backup_after=2, memory="400kB", split_size="3kB",
)
'''
OLD = [("old", 1)]
COMMIT_STEPS = ["part-00002.parquet", ".raymr-previous", "/out"]


def blow(chance, running, scratch):
    """Does one thing to the job, and says what."""
    kind = chance.choices(["Worker", "Coordinator", "driver", "file"], [8, 3, 1, 6])[0]
    if kind == "file":
        files = [*scratch.rglob("*.segment"), *Path().glob(".out.raymr-*/*.part")]
        for path in chance.sample(files, min(len(files), chance.randint(1, 4))):
            data = path.read_bytes()
            harmed = chance.choice([None, data[: len(data) // 2], data.replace(b"a", b"b")])
            path.unlink() if harmed is None else rewrite(path, harmed)
        return kind if files else None
    family = [p for p in running.family() if p.name().startswith(f"ray::{kind}"[:15])]
    victims = [psutil.Process(running.process.pid)] if kind == "driver" else family
    number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP])
    if victims:
        (victim := chance.choice(victims)).send_signal(number)
        # Nothing can end a frozen driver, so it always wakes. The others may stay frozen.
        if number == signal.SIGSTOP and (kind == "driver" or chance.random() < 0.5):
            time.sleep(chance.uniform(0, 3))
            victim.resume()
    return f"{kind} {number.name}" if victims else None


def rewrite(path, data):
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()


def seeds():
    if "SEEDS" in os.environ:
        return list(map(int, os.environ["SEEDS"].split()))
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3)]


@pytest.mark.parametrize("seed", seeds())
def test_the_answer_is_a_clean_runs_and_nothing_is_left(seed, tmp_path, scratch, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(seed)
    vocabulary = ["".join(chance.choices("abcdefghij", k=3)) for _ in range(900)]
    Path("in.txt").write_text(
        "\n".join(" ".join(chance.choices(vocabulary, k=8)) for _ in range(1500))
    )
    Path("job.py").write_text(PROGRAM)
    Script("job.py", "clean", env=os.environ | {"PAUSE": "0", "RAYMR_RUNNER": "inline"}).finish()
    clean = raymr.read_result("clean")
    raymr.run(raymr.Job(), raymr.from_items(OLD), "out", runner="inline")
    victim, number = chance.choice([("worker", 9), ("worker", int(signal.SIGSTOP)), ("driver", 9)])
    Path("trap").write_text(f"{chance.choice(COMMIT_STEPS)} {victim} {number}")

    blows, log, done = chance.randint(3, 8), [], False
    while not done:
        running = Script("job.py", "out", env=os.environ | {"PAUSE": "0.003"})
        try:
            alive = running.process.poll
            wait_until(lambda: alive() is not None or any(scratch.rglob("journal")))  # noqa: B023
            while len(log) < blows and alive() is None:
                time.sleep(chance.uniform(0, 2.5))
                with suppress(psutil.Error, FileNotFoundError):
                    log += filter(None, [blow(chance, running, scratch)])
            _, errors = running.process.communicate(timeout=150)
            assert alive() in (0, -signal.SIGKILL), (errors, log)
            wait_until(lambda: not running.family(), seconds=10)  # noqa: B023
            done = alive() == 0
        finally:
            running.kill_all()
        assert list(raymr.read_result("out")) in (OLD, list(clean)), log

    result = raymr.read_result("out")
    assert (list(result), result.counters) == (list(clean), clean.counters), log
    assert pq.read_table("out").num_rows == clean.stats.output_records
    assert set(os.listdir()) == {"clean", "driver", "in.txt", "job.py", "out"}
    assert list(scratch.iterdir()) == []
    print(f"seed {seed}: {log}")
