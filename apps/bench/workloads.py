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
    title: str = ""
    runs: int = 1
    """For each of `--repeat`. A short job needs more for a steady median."""
    whole_process: bool = False
    """Whether a run is timed from the start of its process to the exit."""
    peers_as: str | None = None
    """An earlier workload that is the same job for a peer, which then does not run this one."""


_PAIRS = Parquet(("key", "value"))
_AGGREGATES = Parquet(("l_partkey", "count", "sum", "max"))

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("wordcount", "text", _PAIRS, title="Word count, a Python mapper for each line"),
        Workload("wordcount-batched", "text", _PAIRS, title="Word count, batched or in SQL"),
        Workload("sort", "records", _PAIRS, sorted_by="key", title="Sort"),
        Workload("groupby", "lineitem", _AGGREGATES, title="Count, sum and max by group"),
        Workload("median", "lineitem", _PAIRS, title="A Python function for each group"),
        Workload("index", "pages", _PAIRS, title="Inverted index of small files"),
        Workload("tiny", "tiny", _PAIRS, title="Tiny job, warm", runs=5),
        Workload("tiny-cold", "tiny", _PAIRS, title="Tiny job, whole process", whole_process=True),
        Workload("stream", "text", Lines(), title="Word count with Hadoop Streaming scripts"),
    )
}
