"""Shows comparisons as a table and as JSON, with the versions and hardware behind them."""

import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import psutil

from .engines import Engine, cpus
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
    system = f"{platform.system()} {platform.machine()}"
    if (nodes := max(engine.nodes for engine in engines)) > 1:
        system += f", as {nodes} Ray nodes"
    return Machine(system, cpus(), psutil.virtual_memory().total, versions)


def describe(machine: Machine) -> list[str]:
    return [
        f"{machine.system}, {machine.cpus} CPUs, {machine.memory / 2**30:.0f} GiB",
        ", ".join(f"{name} {number}" for name, number in machine.versions.items()),
    ]


def as_text(comparisons: list[Comparison], machine: Machine, repeat: int) -> str:
    rows = [["workload", "engine", "input", "time", "/ raymr", "answers"]]
    for each in comparisons:
        size = f"{_input_bytes(each) / 1e6:,.1f} MB"
        for name, found in each.engines.items():
            ratio = f"{times:.2f}x" if (times := each.ratio(name)) else "-"
            rows.append([each.case.workload.name, name, size, _time(found), ratio, each.verdict])
    runs = "one run" if repeat == 1 else f"median of {repeat} runs (fastest-slowest)"
    return "\n".join(
        [
            *aligned(rows),
            "",
            *(line for each in comparisons for line in _problems(each)),
            f"Job time on a warm engine, from files in to files out: {runs}.",
            *describe(machine),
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


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(
            [*map(str.ljust, row[:2], widths), *map(str.rjust, row[2:-1], widths[2:]), row[-1]]
        )
        for row in rows
    ]
