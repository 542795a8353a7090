"""The floor under a cold job: a process that starts Ray, does nothing and stops it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray


@contextmanager
def started() -> Iterator[None]:
    ray.init(**{"include_dashboard": False} if os.environ["RAY_ADDRESS"] == "local" else {})
    try:
        yield
    finally:
        ray.shutdown()


JOBS = {"tiny-cold": lambda files, output: None}
