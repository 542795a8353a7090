"""The workloads on Ray Data, as its guides advise and with the fastest of its shuffles for each."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.aggregate import Count, Max, Sum
from ray.data.context import ShuffleStrategy

from . import mappers
from .engines import RAY_DATA
from .mappers import count_words, words
from .shuffles import shuffles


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
    """The workloads, with this shuffle strategy and so many partitions."""

    def __init__(self, shuffle: ShuffleStrategy, partitions: Callable[[int], int]) -> None:
        """`partitions` is given the number of CPUs."""
        self._shuffle, self._partitions = shuffle, partitions

    def by_name(self) -> dict[str, Callable[[list[str], str], None]]:
        return {name: getattr(self, name.replace("-", "_")) for name in RAY_DATA.workloads}

    def wordcount(self, files: list[str], output: str) -> None:
        self._configure()
        # flat_map is Ray Data's call per record. Its guides keep map_batches for vectorised code.
        pairs = ray.data.read_text(_root(files)).flat_map(_word_rows)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    tiny = tiny_cold = wordcount

    def wordcount_batched(self, files: list[str], output: str) -> None:
        self._configure()
        lines = ray.data.read_text(_root(files))
        pairs = lines.map_batches(count_words, batch_format="pyarrow", batch_size=None)
        pairs.groupby("key").aggregate(Sum("value", alias_name="value")).write_parquet(output)

    def sort(self, files: list[str], output: str) -> None:
        self._configure(ordered=True)
        ray.data.read_parquet(_root(files), file_extensions=None).sort("key").write_parquet(output)

    def groupby(self, files: list[str], output: str) -> None:
        self._configure()
        rows = ray.data.read_parquet(_root(files), file_extensions=None)
        rows.select_columns(["l_partkey", "l_orderkey"]).groupby("l_partkey").aggregate(
            Count(alias_name="count"),
            Sum("l_orderkey", alias_name="sum"),
            Max("l_orderkey", alias_name="max"),
        ).write_parquet(output)

    def median(self, files: list[str], output: str) -> None:
        self._configure()
        rows = ray.data.read_parquet(_root(files), file_extensions=None)
        groups = rows.select_columns(["l_partkey", "l_orderkey"]).groupby("l_partkey")
        groups.map_groups(_median_row, batch_format="pyarrow").write_parquet(output)

    def index(self, files: list[str], output: str) -> None:
        self._configure()
        folder = mappers.folder_of(files)
        documents = ray.data.read_binary_files(folder, include_paths=True)
        # With flat_map, a block of empty documents has no columns, and that fails the shuffle.
        pairs = documents.map_batches(
            _postings, fn_args=[folder], batch_format="pyarrow", batch_size=None
        )
        groups = pairs.groupby("key")
        groups.map_groups(_posting_list_row, batch_format="pyarrow").write_parquet(output)

    def _configure(self, ordered: bool = False) -> None:
        context = ray.data.DataContext.get_current()
        context.shuffle_strategy, context.execution_options.preserve_order = self._shuffle, ordered
        # The default of 200 partitions suits a large cluster.
        cpus = int(ray.cluster_resources()["CPU"])
        context.default_hash_shuffle_parallelism = self._partitions(cpus)


def _root(files: list[str]) -> str:
    # Given a list, Ray Data's threads race to import fsspec's HTTP module, and without aiohttp one
    # of them may fail the job. The files are all that their folder holds, so that says the same.
    return os.path.commonpath(files)


def _word_rows(row: dict[str, str]) -> Iterator[dict[str, Any]]:
    for word, count in words(row["text"]):
        yield {"key": word, "value": count}


def _median_row(group: pa.Table) -> pa.Table:
    [(key, value)] = mappers.median(group["l_partkey"][0].as_py(), group["l_orderkey"].to_pylist())
    return pa.table({"key": [key], "value": [value]})


def _postings(documents: pa.Table, folder: str) -> pa.Table:
    terms, names = [], []
    for path, data in zip(documents["path"].to_pylist(), documents["bytes"].to_pylist()):
        # Unlike the other engines, Ray Data reads the hidden files of subfolders.
        if not any(part.startswith((".", "_")) for part in path.removeprefix(folder).split("/")):
            for term, name in mappers.postings(folder, (path, data.decode(errors="replace"))):
                terms.append(term)
                names.append(name)
    return pa.table({"key": pa.array(terms, pa.string()), "value": pa.array(names, pa.string())})


def _posting_list_row(group: pa.Table) -> pa.Table:
    [(term, names)] = mappers.posting_list(group["key"][0].as_py(), group["value"].to_pylist())
    return pa.table({"key": [term], "value": [names]})


def jobs_with(option: str) -> dict[str, Callable[[list[str], str], None]]:
    """The workloads with one of `shuffles`."""
    strategy, _, for_each_cpu = option.partition(":")
    return Jobs(ShuffleStrategy(strategy), lambda cpus: cpus * int(for_each_cpu or 1)).by_name()


JOBS = {name: jobs_with(shuffles(name)[0])[name] for name in RAY_DATA.workloads}
