"""The workloads on raymr, with its default settings."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial

import raymr
from raymr.cli.main import main

from . import mappers
from .engines import cpus
from .mappers import count_words, words
from .scripts import MAPPER, REDUCER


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


def median(files: list[str], output: str) -> None:
    job = raymr.Job(key="l_partkey", value="l_orderkey", reducer=mappers.median)
    _run(job, raymr.read_parquet(files), output)


def index(files: list[str], output: str) -> None:
    folder = mappers.folder_of(files)
    job = raymr.Job(partial(mappers.postings, folder), mappers.posting_list)
    _run(job, raymr.read_files(folder, errors="replace"), output)


def stream(files: list[str], output: str) -> None:
    inputs = [word for file in files for word in ("-input", file)]
    # Hadoop's partitioner is uneven on words, and a second wave of reducers evens that out.
    job = ["-mapper", MAPPER, "-reducer", REDUCER, "-numReduceTasks", str(2 * cpus())]
    with redirect_stderr(io.StringIO()) as said:
        code = main(["stream", *inputs, "-output", output, *job, "--linger", "none"])
    if code:
        raise RuntimeError(" ".join(said.getvalue().split()))


def _run(job: raymr.Job, source: "raymr.Source", output: str) -> None:
    # On a cluster, idle workers would leave while an answer is checked.
    raymr.run(job, source, output, linger=None)


JOBS = {
    "wordcount": wordcount,
    "wordcount-batched": wordcount_batched,
    "sort": sort,
    "groupby": groupby,
    "median": median,
    "index": index,
    "tiny": wordcount,
    "tiny-cold": wordcount,
    "stream": stream,
}
