"""The engines: which workloads each one has, where they are written, and what it needs."""

import os
from dataclasses import dataclass, replace
from importlib.util import find_spec


@dataclass(frozen=True)
class Engine:
    """One side of the comparison.

    `module` is imported only in the engine's own process. It has `started()`, a context manager,
    and `JOBS`, which maps each name in `workloads` to a function of (input files, output folder).
    """

    name: str
    module: str
    workloads: tuple[str, ...]
    imports: tuple[str, ...] = ()
    requirement: str = "raymr[bench]"
    on_ray: bool = False
    """Whether `--nodes` gives it a cluster."""
    nodes: int = 1
    by_default: bool = True
    """Whether it runs without being named."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.imports)


def cpus() -> int:
    """How many CPUs an engine may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_TABLES = ("wordcount", "wordcount-batched", "sort", "groupby")

RAYMR = Engine(
    "raymr", "on_raymr", (*_TABLES, "stream"), ("raymr", "ray", "pyarrow"), "raymr", on_ray=True
)
RAY_DATA = Engine("ray-data", "on_ray_data", _TABLES, ("ray", "pandas", "fsspec"), on_ray=True)

ENGINES = {
    engine.name: engine
    for engine in (
        RAYMR,
        RAY_DATA,
        replace(RAY_DATA, name="ray-data-default", module="on_ray_data_default", by_default=False),
        Engine("shell", "on_shell", ("stream",)),
        Engine("mrjob", "on_mrjob", ("stream",), ("mrjob",)),
    )
}
