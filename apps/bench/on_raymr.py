"""The workloads on raymr, with its default settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import raymr

from .mappers import count_words, words


@contextmanager
def started() -> Iterator[None]:
    # The first job starts Ray, and the end of the process stops it.
    yield


def wordcount(files: list[str], output: str) -> None:
    _run(raymr.Job(words, raymr.Sum()), raymr.read_text(files), output)


def wordcount_batched(files: list[str], output: str) -> None:
    _run(raymr.Job(raymr.batched(count_words), raymr.Sum()), raymr.read_text(files), output)


def sort(files: list[str], output: str) -> None:
    _run(raymr.Job(key="key", sort=True), raymr.read_parquet(files), output)


def groupby(files: list[str], output: str) -> None:
    job = raymr.Job(
        key="l_partkey",
        reducer={
            "count": raymr.Count(),
            "sum": raymr.Sum("l_orderkey"),
            "max": raymr.Max("l_orderkey"),
        },
    )
    _run(job, raymr.read_parquet(files), output)


def _run(job: raymr.Job, source: "raymr.Source", output: str) -> None:
    # On a cluster, idle workers would leave while an answer is checked.
    raymr.run(job, source, output, linger=None)


JOBS = {
    "wordcount": wordcount,
    "wordcount-batched": wordcount_batched,
    "sort": sort,
    "groupby": groupby,
}
