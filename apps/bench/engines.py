"""The engines: which workloads each one has, where they are written, and what it needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from .features import FEATURES
from .shuffles import shuffles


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
    writes: bool = True
    """Whether its jobs give an answer."""
    options: Callable[[str], list[str]] | None = None
    """What `--tune` tries on a workload, the fastest known first."""
    option: str = ""
    """One of those, for the module's `jobs_with(option)` to take the place of its `JOBS`."""

    @property
    def ours(self) -> bool:
        return self.name in OURS

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.imports)


def cpus() -> int:
    """How many CPUs an engine may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_WARM = ("wordcount", "wordcount-batched", "sort", "groupby", "median", "index", "tiny")
_ON_RAY = (*_WARM, "tiny-cold")
_FRAMES = ("sort", "groupby")
_PEERS = "raymr[peers]"

RAYMR = Engine(
    "raymr", "on_raymr", (*_ON_RAY, "stream"), ("raymr", "ray", "pyarrow"), "raymr", on_ray=True
)
RAY_DATA = Engine("ray-data", "on_ray_data", _ON_RAY, ("ray", "pandas", "fsspec"), on_ray=True)
BARE_RAY = Engine("bare-ray", "on_bare_ray", ("tiny-cold",), ("ray",), on_ray=True, writes=False)

ENGINES = {
    engine.name: engine
    for engine in (
        RAYMR,
        replace(RAY_DATA, options=shuffles),
        replace(RAY_DATA, name="ray-data-default", module="on_ray_data_default", by_default=False),
        Engine("pyspark", "on_pyspark", _WARM, ("pyspark",), _PEERS),
        Engine("dask", "on_dask", ("wordcount", *_FRAMES, "tiny"), ("dask", "distributed"), _PEERS),
        Engine("daft", "on_daft", _FRAMES, ("daft",), "daft"),
        Engine("duckdb", "on_duckdb", ("wordcount-batched", *_FRAMES), ("duckdb",), _PEERS),
        BARE_RAY,
        Engine("shell", "on_shell", ("stream",)),
        Engine("mrjob", "on_mrjob", ("stream",), ("mrjob",)),
    )
}

_TYPED = tuple(name for name, feature in FEATURES.items() if feature.on_command_line)
RAYMR_CLI = replace(
    RAYMR, name="raymr-cli", module="features_on_raymr", workloads=_TYPED, option="cli"
)
OURS = (RAYMR.name, RAYMR_CLI.name)

FEATURE_ENGINES = {
    engine.name: engine
    for engine in (
        replace(RAYMR, module="features_on_raymr", workloads=tuple(FEATURES)),
        RAYMR_CLI,
        replace(RAY_DATA, module="features_on_ray_data", workloads=tuple(FEATURES)),
        replace(ENGINES["pyspark"], module="features_on_pyspark", workloads=tuple(FEATURES)),
    )
}
