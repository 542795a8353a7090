"""The engines: where each one's jobs are written, and what it needs installed."""

from dataclasses import dataclass, replace
from importlib.util import find_spec


@dataclass(frozen=True)
class Engine:
    """One side of the comparison.

    `module` is imported only in the engine's own process. It has `started()`, a context manager,
    and `JOBS`, which maps a workload's name to a function of (input files, output folder).
    """

    name: str
    module: str
    imports: tuple[str, ...]
    requirement: str
    nodes: int = 1
    by_default: bool = True
    """Whether it runs without being named."""

    @property
    def installed(self) -> bool:
        return all(find_spec(name) for name in self.imports)


RAYMR = Engine("raymr", "on_raymr", ("raymr", "ray", "pyarrow"), "raymr")
RAY_DATA = Engine("ray-data", "on_ray_data", ("ray", "pandas", "fsspec"), "raymr[bench]")
RAY_DATA_DEFAULT = replace(
    RAY_DATA, name="ray-data-default", module="on_ray_data_default", by_default=False
)

ENGINES = {engine.name: engine for engine in (RAYMR, RAY_DATA, RAY_DATA_DEFAULT)}
