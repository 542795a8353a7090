"""Shows comparisons as a table and as JSON, with the versions and hardware behind them."""

import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import psutil

from .engines import RAYMR, Engine
from .measuring import Comparison, Measurement


@dataclass(frozen=True)
class Machine:
    """What the times were measured on."""

    system: str
    cpus: int
    memory: int
    versions: dict[str, str]


def this_machine(engines: list[Engine]) -> Machine:
    versions = {"python": platform.python_version()}
    for name in (name for engine in engines for name in engine.imports):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    system = f"{platform.system()} {platform.machine()}"
    system += f", as {engines[0].nodes} Ray nodes" * (engines[0].nodes > 1)
    return Machine(system, cpus or 1, psutil.virtual_memory().total, versions)


def as_text(comparisons: list[Comparison], machine: Machine, repeat: int) -> str:
    engines = list(comparisons[0].engines)
    peers = [name for name in engines if name != RAYMR.name and RAYMR.name in engines]
    rows = [["workload", "input", *engines, *(f"{peer} / raymr" for peer in peers), "answers"]]
    for each in comparisons:
        times = map(_time, each.engines.values())
        ratios = (f"{ratio:.1f}x" if (ratio := each.ratio(peer)) else "-" for peer in peers)
        size = f"{_input_bytes(each) / 1e6:,.1f} MB"
        rows.append([each.case.workload.name, size, *times, *ratios, each.verdict])
    runs = "one run" if repeat == 1 else f"median of {repeat} runs (fastest-slowest)"
    return "\n".join(
        [
            *_aligned(rows),
            "",
            *(line for each in comparisons for line in _problems(each)),
            f"Job time on a warm engine, files in and Parquet out: {runs}.",
            f"{machine.system}, {machine.cpus} CPUs, {machine.memory / 2**30:.0f} GiB",
            ", ".join(f"{name} {number}" for name, number in machine.versions.items()),
        ]
    )


def as_json(comparisons: list[Comparison], machine: Machine, scale: float) -> dict[str, Any]:
    workloads = {
        each.case.workload.name: {
            "files": [str(file) for file in each.case.files],
            "input_bytes": _input_bytes(each),
            "answers": each.verdict,
            "engines": {
                name: {**asdict(found), "median": found.median, "ratio": each.ratio(name)}
                for name, found in each.engines.items()
            },
        }
        for each in comparisons
    }
    return {"machine": asdict(machine), "scale": scale, "workloads": workloads}


def _time(found: Measurement) -> str:
    if found.median is None:
        return found.status
    spread = f" ({min(found.seconds):.2f}-{max(found.seconds):.2f})"
    return f"{found.median:.2f} s{spread if len(found.seconds) > 1 else ''}"


def _problems(comparison: Comparison) -> list[str]:
    lines = []
    for name, found in comparison.engines.items():
        where = f"{comparison.case.workload.name} on {name}"
        if found.error:
            lines.append(f"{where}: {found.error}")
        elif found.answer and comparison.verdict == "differ":
            lines.append(f"{where}: {found.answer.rows:,} rows, digest {found.answer.digest}")
    return lines


def _input_bytes(comparison: Comparison) -> int:
    return sum(file.stat().st_size for file in comparison.case.files)


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *middle, _ = (max(map(len, column)) for column in zip(*rows))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:-1], middle), row[-1]])
        for row in rows
    ]
