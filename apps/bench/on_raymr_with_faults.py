"""The jobs of `raymr bench --faults`: raymr while a process is killed, and raymr profiled."""

import cProfile
import pstats
import random
import time
from functools import partial

import psutil

import raymr

from .mappers import words
from .on_raymr import started

__all__ = ["JOBS", "started"]

COPIES = 4
"""How many times the text is read, so that the job takes about half a minute on two cores."""
_chance = random.Random(2004)


def wordcount(victim: str | None, files: list[str], output: str) -> None:
    """Kills a worker or the coordinator at a seeded point of the map stage."""
    sources = {str(copy): raymr.read_text(files) for copy in range(COPIES)}
    handle = raymr.submit(raymr.Job(words, raymr.Sum()), sources, output, address="local")
    if victim is not None:
        share = _chance.uniform(0.1, 0.9)
        while not (status := handle.status()).ended:
            if status.stages and status.stages[0].fraction >= share:
                break
            time.sleep(0.05)
        children = psutil.Process().children(recursive=True)
        next(child for child in children if child.name().startswith(f"ray::{victim}")).kill()
    handle.result()


def safeguards(files: list[str], output: str) -> float:
    """The share of a sort that the journal and checksums take, all in this process."""
    with cProfile.Profile() as profile:
        start = time.perf_counter()
        job = raymr.Job(key="key", sort=True)
        raymr.run(job, raymr.read_parquet(files), output, runner="inline")
        whole = time.perf_counter() - start
    calls = pstats.Stats(profile).stats.items()  # type: ignore[attr-defined]
    seconds = [
        cumulative
        for (file, _, name), (_, _, _, cumulative, _) in calls
        if "xxh3_64_intdigest" in name or (file.endswith("journal.py") and name == "append")
    ]
    if len(seconds) != 2:
        raise LookupError("the profile does not show both the journal and the checksums")
    return float(sum(seconds) / whole)


JOBS = {
    "clean": partial(wordcount, None),
    "worker": partial(wordcount, "Worker"),
    "coordinator": partial(wordcount, "Coordinator"),
    "safeguards": safeguards,
}
