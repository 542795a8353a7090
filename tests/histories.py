"""Histories of jobs that would take too long to run."""

from raymr.scheduling.messages import Facts
from raymr.scheduling.status import Lap, StageStatus, Status
from raymr.status.history import History

START = 1_700_000_000.0
ABOUT = {"name": "raymr", "version": "1", "ray": "local", "page": None, "workers": []}


def lap(task, worker="w0", start=0.0, seconds=1.0, outcome="won", **more):
    own = {"stage": 0, "number": 0, "backup": False, "size": 100} | more
    start += START
    return Lap(task=task, worker=worker, start=start, end=start + seconds, outcome=outcome, **own)


def facts(counters=None, keys=(), shuffled=1000):
    return Facts(10, shuffled, counters or {}, keys)


def history(laps, state="done", title="a job", failure=None):
    tasks = [len({lap.task for lap in laps if lap.stage == n}) for n in (0, 1)]
    stages = tuple(StageStatus(name, n, n) for name, n in zip(("map", "reduce"), tasks))
    made = History("abc123", title, None, START)
    made.note(Status(state, stages, failure=failure, laps=tuple(laps)))
    made.ended = made.ended and max(lap.end for lap in laps)
    return made
