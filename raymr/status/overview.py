"""What the page, a report and `raymr status` show, as data that JSON can hold.

Its size does not grow with the number of tasks or workers.
"""

import time
from collections import Counter
from dataclasses import asdict
from typing import Any

from raymr.scheduling.status import Status
from raymr.status import figures, findings
from raymr.status.history import History
from raymr.status.timeline import timeline

_MOST_WORKERS = 200


def of_service(about: dict[str, Any], histories: list[History]) -> dict[str, Any]:
    """The service, with a line for each job."""
    tasks = {
        lap.worker: {"job": history.id, "task": figures.task_name(history.status, lap)}
        for history in histories
        for lap in history.live
    }
    workers = [own | {"running": tasks.get(own["name"])} for own in about["workers"]]
    workers.sort(key=lambda worker: worker["running"] is None)
    jobs = [_brief(history, history.status) for history in histories]
    return about | {
        "workers": workers[:_MOST_WORKERS],
        "workers_left_out": max(0, len(workers) - _MOST_WORKERS),
        "busy_workers": sum(worker["running"] is not None for worker in workers),
        "states": dict(Counter(job["state"] for job in jobs)),
        "jobs": sorted(jobs, key=lambda job: job["ended"] is not None),
    }


def of_job(history: History) -> dict[str, Any]:
    """All about one job. The times of its attempts are seconds since the first began."""
    status, laps = history.snapshot()
    winners = figures.winners(laps)
    slow = figures.stragglers(laps, winners)
    job: dict[str, Any] = _brief(history, status) | {
        "failure": status.failure and figures.clipped(status.failure.message),
        "attempts": len(laps),
        "unrecorded_tasks": max(0, sum(s.done for s in status.stages) - len(winners)),
        "stages": list(map(asdict, status.stages)),
        "stragglers": [figures.straggler(status, one, winners) for one in slow],
        "partitions": figures.partitions(status, winners),
        "heavy_keys": figures.heavy_keys(status, winners),
        **figures.counters(winners),
        **figures.errors(status, laps),
    }
    marked = [one.lap for one in slow]
    job["timeline"] = timeline(status, laps, marked, history.submitted)
    return job | {"findings": findings.of(job, Counter(lap.outcome for lap in laps))}


def _brief(history: History, status: Status) -> dict[str, Any]:
    tasks = sum(stage.tasks for stage in status.stages)
    progress = sum(stage.fraction * stage.tasks for stage in status.stages)
    return {
        "id": history.id,
        "title": history.title,
        "state": status.state,
        "output": history.output,
        "submitted": history.submitted,
        "ended": history.ended,
        "seconds": max(0.0, (history.ended or time.time()) - history.submitted),
        "tasks": tasks,
        "done": sum(stage.done for stage in status.stages),
        "fraction": progress / tasks if tasks else 0.0,
        "retries": status.retries,
        "backups": status.backups,
    }
