"""The CPUs and memory that this process may use, within a container's limits."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Capacity:
    """What a job can count on."""

    cpus: int
    memory: int


def of_this_machine() -> Capacity:
    """What this process may use."""
    return Capacity(cpus(), memory())


@cache
def cpus() -> int:
    """How many CPUs there are to use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu.max")
    old = [n for name in ("quota", "period") for n in _numbers(_CGROUPS / f"cpu/cpu.cfs_{name}_us")]
    return min([count or 1, *(math.ceil(q[0] / q[1]) for q in [*quotas, old] if len(q) == 2)])


@cache
def memory() -> int:
    """How many bytes of memory there are to use."""
    limits = [*_limits("memory.max"), _numbers(_CGROUPS / "memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits if limit)])


def _limits(name: str) -> list[list[int]]:
    """The numbers in a cgroup v2 file, for this process's group and each above it."""
    own = Path()
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.removeprefix("0::/")) if line.startswith("0::/") else own
    return [_numbers(_CGROUPS / group / name) for group in (own, *own.parents)]


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
