"""`--reuse`: the peers' results from the JSON of an earlier run, where they still apply."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from .answers import Answer
from .engines import Engine
from .measuring import Comparison, Measurement
from .options import BadUsage
from .report import Machine


def take(
    path: Path, comparisons: list[Comparison], engines: list[Engine], now: Machine, scale: float
) -> None:
    """Adds each result of a peer that had the same versions and an input of the same size."""
    try:
        earlier = json.loads(path.read_text())
        then = Machine(**earlier["machine"])
        if (then.system, then.cpus, then.memory >> 30) != (now.system, now.cpus, now.memory >> 30):
            raise BadUsage(f"--reuse takes a run on this machine, and {path} is from another.")
        if earlier["scale"] != scale:
            raise BadUsage(f"--reuse names a run at --scale {earlier['scale']:g}, not {scale:g}.")
        for comparison in comparisons:
            case = comparison.case
            workload = earlier["workloads"].get(case.workload.name, {"engines": {}})
            for engine in engines:
                result = workload["engines"].get(engine.name)
                if engine.ours or not result or not _lasting(result):
                    continue
                where = f"{case.workload.name} on {engine.name}"
                if (workload["input_bytes"], len(workload["files"])) != (
                    case.size,
                    len(case.files),
                ):
                    print(f"{where} runs again: its input has changed.", file=sys.stderr)
                elif any(then.versions.get(n) != now.versions.get(n) for n in engine.imports):
                    print(f"{where} runs again: its version has changed.", file=sys.stderr)
                else:
                    comparison.engines[engine.name] = _measurement(result)
    except OSError as error:
        raise BadUsage(f"--reuse cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadUsage(f"--reuse takes a file that --json wrote, and {path} is not one.") from None


def _lasting(result: dict[str, Any]) -> bool:
    """A failure may be mended by now, and is quick to see again."""
    return result["status"] in ("done", "timed out")


def _measurement(result: dict[str, Any]) -> Measurement:
    known = {each.name: result[each.name] for each in fields(Measurement) if each.name in result}
    known["seconds"] = tuple(map(float, result["seconds"]))
    known["answer"] = result["answer"] and Answer(**result["answer"])
    known["reused"] = True
    return Measurement(**known)
