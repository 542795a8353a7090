"""Times each workload on each engine that has it, and compares their answers."""

import shutil
import statistics
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .answers import Answer, read_answer
from .engines import RAYMR, Engine
from .outputs import WrongOutput
from .process import EngineProcess, Failed, TimedOut
from .workloads import Workload


@dataclass(frozen=True)
class Case:
    """A workload with its input, and a small input of the same kind to warm an engine."""

    workload: Workload
    files: list[Path]
    warm_up: list[Path]


@dataclass(frozen=True)
class Measurement:
    """What one engine made of one workload."""

    status: Literal["done", "failed", "timed out", "wrong"]
    seconds: tuple[float, ...] = ()
    answer: Answer | None = None
    error: str | None = None

    @property
    def median(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None


@dataclass(frozen=True)
class Comparison:
    """One workload's measurements, by engine name."""

    case: Case
    engines: dict[str, Measurement]

    @property
    def verdict(self) -> Literal["agree", "differ", "not compared"]:
        answers = [each.answer for each in self.engines.values() if each.answer]
        if len(set(answers)) > 1 or any(each.status == "wrong" for each in self.engines.values()):
            return "differ"
        return "agree" if len(answers) > 1 else "not compared"

    @property
    def passed(self) -> bool:
        """A peer may fail or run out of time. raymr may not, and no engine may be wrong."""
        ours = self.engines.get(RAYMR.name)
        return self.verdict != "differ" and (ours is None or ours.status == "done")

    def ratio(self, peer: str) -> float | None:
        """The peer's median time over raymr's, if they gave the same answer."""
        ours, theirs = self.engines.get(RAYMR.name), self.engines[peer]
        if ours and ours.median and theirs.median and ours.answer == theirs.answer:
            return theirs.median / ours.median
        return None


def compare(
    cases: list[Case], engines: list[Engine], output: Path, repeat: int, timeout: float
) -> list[Comparison]:
    """Runs one engine at a time, so that none shares the machine with another."""
    comparisons = [Comparison(case, {}) for case in cases]
    for engine in engines:
        with closing(EngineProcess(engine, timeout)) as process:
            for comparison in comparisons:
                case = comparison.case
                if case.workload.name not in engine.workloads:
                    continue
                print(
                    f"{case.workload.name} on {engine.name}", end=": ", file=sys.stderr, flush=True
                )
                found = comparison.engines[engine.name] = _measure(process, case, output, repeat)
                times = ", ".join(f"{seconds:.2f} s" for seconds in found.seconds)
                print(times or found.status, file=sys.stderr)
    return comparisons


def _measure(process: EngineProcess, case: Case, output: Path, repeat: int) -> Measurement:
    try:
        _run(process, case.workload, case.warm_up, output)
        runs = [_run(process, case.workload, case.files, output) for _ in range(repeat)]
    except Failed as error:
        return Measurement("failed", error=str(error))
    except TimedOut as error:
        return Measurement("timed out", error=str(error))
    except WrongOutput as error:
        return Measurement("wrong", error=str(error))
    seconds, answers = zip(*runs)
    if len(set(answers)) > 1:
        return Measurement("wrong", error="its answer changed from one run to the next")
    return Measurement("done", seconds, answers[0])


def _run(
    process: EngineProcess, workload: Workload, files: list[Path], output: Path
) -> tuple[float, Answer]:
    # A folder around the output also takes away whatever a stopped engine had staged beside it.
    output.mkdir()
    try:
        seconds = process.run(workload.name, files, output / "parts")
        return seconds, read_answer(output / "parts", workload, process.engine.name == RAYMR.name)
    finally:
        shutil.rmtree(output)
