"""The user's own job on raymr, with its default settings."""

import time
from collections.abc import Callable
from contextlib import nullcontext

import raymr

from .own_job_request import Prepared, Request


def _prepare(request: Request) -> Callable[[list[str], str], float]:
    jobs = request.jobs()

    def run(_: list[str], output: str) -> float:
        start = time.perf_counter()
        raymr.run(jobs, request.source(), output, linger=None)
        return time.perf_counter() - start

    return run


# The first job starts Ray, and the end of the process stops it.
started = nullcontext
JOBS = Prepared(_prepare)
