"""Times each workload on each engine that has it, and compares their answers."""

import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from .answers import Answer, read_answer
from .engines import RAYMR, Engine
from .outputs import WrongOutput
from .process import EngineProcess, Failed, TimedOut
from .workloads import Workload

SECONDS_TO_RUN_ONCE = 20
"""A peer whose first run takes longer is not run again."""
_PATIENCE = 1.5
"""An option that takes this many times the best so far, and over a second, is given up."""


@dataclass(frozen=True)
class Case:
    """A workload with its input, and a small input of the same kind to warm an engine."""

    workload: Workload
    files: list[Path]
    warm_up: list[Path]

    @cached_property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


@dataclass(frozen=True)
class Measurement:
    """What one engine made of one workload."""

    status: Literal["done", "failed", "timed out", "wrong", "missing"]
    seconds: tuple[float, ...] = ()
    answer: Answer | None = None
    error: str | None = None
    cold: float | None = None
    """Seconds to start the process and run the warm-up job."""
    memory: int | None = None
    """The peak of the timed runs, in bytes."""
    option: str | None = None
    tried: dict[str, float | None] = field(default_factory=dict)
    """The seconds with each option, if it was tuned. None for one that failed or was given up."""
    reused: bool = False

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
        """The peer's median time over raymr's, unless they gave different answers."""
        ours, theirs = self.engines.get(RAYMR.name), self.engines[peer]
        if ours and ours.median and theirs.median and theirs.answer in (None, ours.answer):
            return theirs.median / ours.median
        return None


@dataclass(frozen=True)
class Method:
    """How each job is measured."""

    output: Path
    repeat: int
    timeout: float
    tune: bool = False


def compare(
    comparisons: list[Comparison], engines: list[Engine], method: Method
) -> Iterator[Measurement]:
    """Fills in what the comparisons lack, and yields after each measurement.

    One engine runs at a time, and anew for each workload, whose memory is then its own.
    """
    for comparison in comparisons:
        case, results = comparison.case, comparison.engines
        able = [engine for engine in engines if case.workload.name in engine.workloads]
        for engine in able:
            if engine.name in results:
                continue
            print(f"{case.workload.name} on {engine.name}", end=": ", file=sys.stderr, flush=True)
            found = results[engine.name] = _at_its_best(engine, case, method)
            times = ", ".join(f"{seconds:.2f} s" for seconds in found.seconds)
            print(times or found.status, file=sys.stderr)
            # Reused results came first, and the table follows the order of the engines.
            for name in [each.name for each in able if each.name in results]:
                results[name] = results.pop(name)
            yield found


def _at_its_best(engine: Engine, case: Case, method: Method) -> Measurement:
    if not engine.installed:
        return Measurement("missing", error=f"add it with: pip install '{engine.requirement}'")
    if engine.options is None:
        return _measure(engine, case, method)
    options = engine.options(case.workload.name)
    if not method.tune:
        return _measure(replace(engine, option=options[0]), case, method)
    trials: dict[str, Measurement] = {}
    times: dict[str, float] = {}
    for option in options:
        limit = max(1, _PATIENCE * min(times.values())) if times else None
        trial = _measure(replace(engine, option=option), case, replace(method, repeat=1), limit)
        print(f"{option} {trial.status}", end=", ", file=sys.stderr, flush=True)
        trials[option] = trial
        if trial.median:
            times[option] = trial.median
    best = min(times, key=times.__getitem__, default=options[0])
    found = trials[best]
    if times and times[best] <= SECONDS_TO_RUN_ONCE and method.repeat > 1:
        found = _measure(replace(engine, option=best), case, method)
    return replace(found, tried={option: times.get(option) for option in options})


def _measure(engine: Engine, case: Case, method: Method, limit: float | None = None) -> Measurement:
    """`limit` shortens the time limit once the engine is warm."""
    workload, runs = case.workload, []
    try:
        with closing(EngineProcess(engine, method.timeout)) as process:
            cold = _run(process, workload, case.warm_up, method.output).waited
            process.timeout = min(method.timeout, limit or method.timeout)
            for _ in range(method.repeat * workload.runs):
                runs.append(_run(process, workload, case.files, method.output))
                if engine.name != RAYMR.name and runs[0].seconds > SECONDS_TO_RUN_ONCE:
                    break
    except Failed as error:
        return Measurement("failed", error=str(error))
    except TimedOut as error:
        return Measurement("timed out", error=str(error))
    except WrongOutput as error:
        return Measurement("wrong", error=str(error))
    if len({run.answer for run in runs}) > 1:
        return Measurement("wrong", error="its answer changed from one run to the next")
    return Measurement(
        "done",
        tuple(run.seconds for run in runs),
        runs[0].answer,
        cold=None if workload.whole_process else cold,
        memory=max(run.memory for run in runs),
        option=engine.option or None,
    )


@dataclass(frozen=True)
class _Run:
    seconds: float
    waited: float
    """With the engine's start, if this run started it."""
    memory: int
    answer: Answer | None


def _run(process: EngineProcess, workload: Workload, files: list[Path], output: Path) -> _Run:
    engine, parts = process.engine, output / "parts"
    run = process.run_and_exit if workload.whole_process else process.run
    # A folder around the output also takes away whatever a stopped engine had staged beside it.
    output.mkdir()
    try:
        start = time.perf_counter()
        seconds = run(workload.name, files, parts)
        waited = time.perf_counter() - start
        answer = read_answer(parts, workload, engine.name == RAYMR.name) if engine.writes else None
        return _Run(seconds, waited, process.peak_memory, answer)
    finally:
        shutil.rmtree(output)
