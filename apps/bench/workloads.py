"""The workloads: what each one reads, and what its answer looks like on any engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    """A job that each engine's module writes in its own way, under this name in its `JOBS`."""

    name: str
    dataset: str
    columns: tuple[str, ...]
    sorted_by: str | None = None


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("wordcount", "text", ("key", "value")),
        Workload("wordcount-batched", "text", ("key", "value")),
        Workload("sort", "records", ("key", "value"), sorted_by="key"),
        Workload("groupby", "lineitem", ("l_partkey", "count", "sum", "max")),
    )
}
