"""The workloads on Ray Data, as its guides advise, with the fastest shuffle that we found."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Jobs:
    """The workloads, with one choice of shuffle."""

    sort_shuffle: ShuffleStrategy
    partitions_per_cpu: int

    def wordcount(self, files: list[str], output: str) -> None:
        self._configure(ShuffleStrategy.SHUFFLE_V2)
        # flat_map is Ray Data's call per record. Its guides keep map_batches for vectorised code.
        pairs = ray.data.read_text(_root(files)).flat_map(_word_rows)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    def wordcount_batched(self, files: list[str], output: str) -> None:
        self._configure(ShuffleStrategy.SHUFFLE_V2)
        lines = ray.data.read_text(_root(files))
        pairs = lines.map_batches(count_words, batch_format="pyarrow", batch_size=None)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    def sort(self, files: list[str], output: str) -> None:
        self._configure(self.sort_shuffle, preserve_order=True)
        ray.data.read_parquet(_root(files), file_extensions=None).sort("key").write_parquet(output)

    def groupby(self, files: list[str], output: str) -> None:
        self._configure(ShuffleStrategy.SHUFFLE_V2)
        rows = ray.data.read_parquet(_root(files), file_extensions=None)
        rows.select_columns(["l_partkey", "l_orderkey"]).groupby("l_partkey").aggregate(
            Count(alias_name="count"),
            Sum("l_orderkey", alias_name="sum"),
            Max("l_orderkey", alias_name="max"),
        ).write_parquet(output)

    def by_name(self) -> dict[str, Callable[[list[str], str], None]]:
        jobs = (self.wordcount, self.wordcount_batched, self.sort, self.groupby)
        return {job.__name__.replace("_", "-"): job for job in jobs}

    def _configure(self, shuffle: ShuffleStrategy, preserve_order: bool = False) -> None:
        context, cpus = ray.data.DataContext.get_current(), int(ray.cluster_resources()["CPU"])
        context.shuffle_strategy = shuffle
        context.execution_options.preserve_order = preserve_order
        # The default of 200 partitions suits a cluster, and is many times slower on one machine.
        context.default_hash_shuffle_parallelism = self.partitions_per_cpu * cpus


def _root(files: list[str]) -> str:
    # Given a list, Ray Data's threads race to import fsspec's HTTP module, and without aiohttp one
    # of them may fail the job. The files are all that their folder holds, so that says the same.
    return os.path.commonpath(files)


def _word_rows(row: dict[str, str]) -> Iterator[dict[str, Any]]:
    for word, count in words(row["text"]):
        yield {"key": word, "value": count}


# The older shuffle sorts faster than the default one, though it aggregates far slower.
JOBS = Jobs(ShuffleStrategy.SORT_SHUFFLE_PULL_BASED, partitions_per_cpu=1).by_name()
