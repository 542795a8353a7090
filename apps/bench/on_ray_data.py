"""The workloads on Ray Data, as its guides advise and with the fastest of its shuffles for each."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
import ray.data
from ray.data.aggregate import Count, Max, Sum
from ray.data.context import ShuffleStrategy

from .engines import RAY_DATA
from .mappers import count_words, words


@contextmanager
def started() -> Iterator[None]:
    # Ray ends spare workers after an idle second, so they would go cold while an answer is checked.
    stay_warm = {"idle_worker_killing_time_threshold_ms": 3_600_000}
    own = os.environ["RAY_ADDRESS"] == "local"
    ray.init(**{"include_dashboard": False, "_system_config": stay_warm} if own else {})
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        yield
    finally:
        ray.shutdown()


class Jobs:
    """The workloads, with these options."""

    def __init__(self, sort_shuffle: ShuffleStrategy, partitions: int | None) -> None:
        self._sort_shuffle, self._partitions = sort_shuffle, partitions

    def by_name(self) -> dict[str, Callable[[list[str], str], None]]:
        return {name: getattr(self, name.replace("-", "_")) for name in RAY_DATA.workloads}

    def wordcount(self, files: list[str], output: str) -> None:
        self._configure()
        # flat_map is Ray Data's call per record. Its guides keep map_batches for vectorised code.
        pairs = ray.data.read_text(_root(files)).flat_map(_word_rows)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    def wordcount_batched(self, files: list[str], output: str) -> None:
        self._configure()
        lines = ray.data.read_text(_root(files))
        pairs = lines.map_batches(count_words, batch_format="pyarrow", batch_size=None)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    def sort(self, files: list[str], output: str) -> None:
        self._configure(self._sort_shuffle, ordered=True)
        ray.data.read_parquet(_root(files), file_extensions=None).sort("key").write_parquet(output)

    def groupby(self, files: list[str], output: str) -> None:
        self._configure()
        rows = ray.data.read_parquet(_root(files), file_extensions=None)
        rows.select_columns(["l_partkey", "l_orderkey"]).groupby("l_partkey").aggregate(
            Count(alias_name="count"),
            Sum("l_orderkey", alias_name="sum"),
            Max("l_orderkey", alias_name="max"),
        ).write_parquet(output)

    def _configure(
        self, shuffle: ShuffleStrategy = ShuffleStrategy.SHUFFLE_V2, ordered: bool = False
    ) -> None:
        context = ray.data.DataContext.get_current()
        context.shuffle_strategy, context.execution_options.preserve_order = shuffle, ordered
        # The default of 200 partitions suits a large cluster.
        cpus = int(ray.cluster_resources()["CPU"])
        context.default_hash_shuffle_parallelism = self._partitions or cpus


def _root(files: list[str]) -> str:
    # Given a list, Ray Data's threads race to import fsspec's HTTP module, and without aiohttp one
    # of them may fail the job. The files are all that their folder holds, so that says the same.
    return os.path.commonpath(files)


def _word_rows(row: dict[str, str]) -> Iterator[dict[str, Any]]:
    for word, count in words(row["text"]):
        yield {"key": word, "value": count}


# The older shuffle sorts faster than the default one, though it aggregates far slower.
JOBS = Jobs(ShuffleStrategy.SORT_SHUFFLE_PULL_BASED, partitions=None).by_name()
