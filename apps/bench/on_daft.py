"""The workloads on Daft's native runner."""

from collections.abc import Iterator
from contextlib import contextmanager

import daft


@contextmanager
def started() -> Iterator[None]:
    daft.set_runner_native()
    yield


def sort(files: list[str], output: str) -> None:
    daft.read_parquet(files).sort("key").write_parquet(output)


def groupby(files: list[str], output: str) -> None:
    order = daft.col("l_orderkey")
    daft.read_parquet(files).groupby("l_partkey").agg(
        order.count("all").alias("count"), order.sum().alias("sum"), order.max().alias("max")
    ).write_parquet(output)


JOBS = {"sort": sort, "groupby": groupby}
