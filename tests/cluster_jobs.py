"""The script that tests/runners/test_namespaces.py runs on a head: several jobs at once.

Each attempt leaves a mark `JOB.STAGE.NODE.ID` in a folder that all nodes share, and waits there
for its cue, so that a fault meets every job in the stage that the test means.
"""

import json
import random
import socket
import sys
import time
import uuid
from pathlib import Path

import raymr

PLAN = json.loads(sys.argv[1])
MARKS = Path(PLAN["marks"])


def wait(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def begins(job, stage):
    """Whether this is the attempt's first call, which leaves its mark."""
    if raymr.context().counters:
        return False
    raymr.context().count(stage)
    (MARKS / f"{job}.{stage}.{socket.gethostname()}.{uuid.uuid4().hex}").touch()
    return True


def all_nodes_map(job):
    return len({mark.name.split(".")[2] for mark in MARKS.glob(f"{job}.map.*")}) >= 3


def all_jobs_reduce():
    return all(any(MARKS.glob(f"{job}.reduce.*")) for job in PLAN["jobs"])


def paced(name, mapper, reducer, **options):
    def map_on_cue(line):
        if begins(name, "map"):
            wait(lambda: all_nodes_map(name))
        return mapper(line)

    def reduce_on_cue(key, values):
        if begins(name, "reduce"):
            # Not for long, since the other jobs need this worker to get that far.
            wait(all_jobs_reduce, 1)
            wait(lambda: not all_jobs_reduce() or (MARKS / "go").exists())
        return reducer(key, values)

    return raymr.Job(map_on_cue, reduce_on_cue, partitions=18, **options)


def each(key, values):
    return ((key, value) for value in values)


def total(key, values):
    yield key, sum(values)


JOBS = {
    "sort": paced("sort", lambda line: [tuple(line.split(" ", 1))], each, sort=True),
    "count": paced("count", lambda line: [(word, 1) for word in line.split()], total),
    "chance": paced("chance", lambda line: [(random.SystemRandom().randrange(500), line)], each),
}

handles = {}
for name in PLAN["jobs"]:
    output = PLAN["outputs"].get(name)
    source = raymr.read_text(PLAN["input"])
    handles[name] = raymr.submit(JOBS[name], source, output, **PLAN["settings"])
    # Two jobs that both waited for every node would wait for each other.
    wait(lambda name=name: all_nodes_map(name) or handles[name].status().ended)
results = {name: handle.result() for name, handle in handles.items()}
(MARKS / "done").touch()
maps = {name: handle.status().stages[0].tasks for name, handle in handles.items()}
print(json.dumps([{name: list(result) for name, result in results.items()}, maps]))
