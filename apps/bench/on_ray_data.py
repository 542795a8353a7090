"""The workloads on Ray Data, as its guides advise and with the fastest of its shuffles for each."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import ray.data
from ray.data.aggregate import Count, Max, Sum
from ray.data.context import ShuffleStrategy

from .mappers import count_words, words


@contextmanager
def started() -> Iterator[None]:
    # Ray ends spare workers after an idle second, so they would go cold while an answer is checked.
    stay_warm = {"idle_worker_killing_time_threshold_ms": 3_600_000}
    ray.init(address="local", include_dashboard=False, _system_config=stay_warm)
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        yield
    finally:
        ray.shutdown()


def wordcount(files: list[str], output: str) -> None:
    _configure(ShuffleStrategy.SHUFFLE_V2)
    # flat_map is Ray Data's call per record. Its guides keep map_batches for vectorised code.
    pairs = ray.data.read_text(_root(files)).flat_map(_word_rows)
    _aggregate(pairs, "key", Sum("value", alias_name="value")).write_parquet(output)


def wordcount_batched(files: list[str], output: str) -> None:
    _configure(ShuffleStrategy.SHUFFLE_V2)
    lines = ray.data.read_text(_root(files))
    pairs = lines.map_batches(count_words, batch_format="pyarrow", batch_size=None)
    _aggregate(pairs, "key", Sum("value", alias_name="value")).write_parquet(output)


def sort(files: list[str], output: str) -> None:
    # The older shuffle sorts faster than the default one, though it aggregates far slower.
    _configure(ShuffleStrategy.SORT_SHUFFLE_PULL_BASED, preserve_order=True)
    ray.data.read_parquet(_root(files), file_extensions=None).sort("key").write_parquet(output)


def groupby(files: list[str], output: str) -> None:
    _configure(ShuffleStrategy.SHUFFLE_V2)
    rows = ray.data.read_parquet(_root(files), file_extensions=None)
    _aggregate(
        rows.select_columns(["l_partkey", "l_orderkey"]),
        "l_partkey",
        Count(alias_name="count"),
        Sum("l_orderkey", alias_name="sum"),
        Max("l_orderkey", alias_name="max"),
    ).write_parquet(output)


def _root(files: list[str]) -> str:
    # Given a list, Ray Data's threads race to import fsspec's HTTP module, and without aiohttp one
    # of them may fail the job. The files are all that their folder holds, so that says the same.
    return os.path.commonpath(files)


def _word_rows(row: dict[str, str]) -> Iterator[dict[str, Any]]:
    for word, count in words(row["text"]):
        yield {"key": word, "value": count}


def _configure(shuffle: ShuffleStrategy, preserve_order: bool = False) -> None:
    context = ray.data.DataContext.get_current()
    context.shuffle_strategy = shuffle
    context.execution_options.preserve_order = preserve_order


def _aggregate(rows: ray.data.Dataset, key: str, *aggregates: Any) -> ray.data.Dataset:
    # The default of 200 partitions suits a cluster. On one machine, one per CPU is faster.
    partitions = int(ray.cluster_resources()["CPU"])
    return rows.groupby(key, num_partitions=partitions).aggregate(*aggregates)


JOBS = {
    "wordcount": wordcount,
    "wordcount-batched": wordcount_batched,
    "sort": sort,
    "groupby": groupby,
}
