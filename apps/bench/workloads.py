"""The workloads: what each one reads, and what its answer looks like on any engine."""

from dataclasses import dataclass

from .outputs import Lines, Output, Parquet


@dataclass(frozen=True)
class Workload:
    """A job that each engine which has it writes in its own way, under this name in its `JOBS`."""

    name: str
    dataset: str
    output: Output
    sorted_by: str | None = None


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("wordcount", "text", Parquet(("key", "value"))),
        Workload("wordcount-batched", "text", Parquet(("key", "value"))),
        Workload("sort", "records", Parquet(("key", "value")), sorted_by="key"),
        Workload("groupby", "lineitem", Parquet(("l_partkey", "count", "sum", "max"))),
        Workload("stream", "text", Lines()),
    )
}
