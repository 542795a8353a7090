"""The workloads on Dask's distributed scheduler: bags for Python functions, else data frames."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import add, itemgetter

import dask.bag
import dask.dataframe
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

from .engines import cpus
from .mappers import words


@contextmanager
def started() -> Iterator[None]:
    # Processes and not threads, since Python functions hold the GIL.
    cluster = LocalCluster(
        n_workers=cpus(),
        threads_per_worker=1,
        host="127.0.0.1",
        # With no dashboard the scheduler still serves its health and metrics at this address.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster):
        yield


def wordcount(files: list[str], output: str) -> None:
    pairs = dask.bag.read_text(files, encoding="utf-8").map(words).flatten()
    counts = pairs.foldby(itemgetter(0), _add_count, 0, add, 0)
    counts.map_partitions(_write, output).compute()


def sort(files: list[str], output: str) -> None:
    _read(files).sort_values("key").to_parquet(output, write_index=False)


def groupby(files: list[str], output: str) -> None:
    orders = _read(files).groupby("l_partkey")["l_orderkey"]
    orders.agg(["count", "sum", "max"]).reset_index().to_parquet(output, write_index=False)


def _read(files: list[str]) -> "dask.dataframe.DataFrame":
    return dask.dataframe.read_parquet(files, parquet_file_extension=None)


def _add_count(total: int, pair: tuple[str, int]) -> int:
    return total + pair[1]


def _write(pairs: Iterable[tuple[str, int]], output: str) -> list[None]:
    """Writes the one partition that foldby leaves, sooner than a data frame of it would."""
    counts = dict(pairs)
    os.mkdir(output)
    table = pa.table({"key": list(counts), "value": list(counts.values())})
    pq.write_table(table, os.path.join(output, "part.parquet"))
    return []


JOBS = {"wordcount": wordcount, "sort": sort, "groupby": groupby, "tiny": wordcount}
