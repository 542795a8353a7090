"""Times each workload on each engine that has it, and compares their answers."""

import shutil
import statistics
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from .answers import Answer, read_answer
from .datasets import files_at
from .engines import OURS, RAYMR, Engine
from .outputs import WrongOutput
from .process import EngineProcess, Failed, TimedOut
from .workloads import Workload

SECONDS_TO_RUN_ONCE = 20
"""A peer whose first run takes longer is not run again."""
SECONDS_TO_RUN_A_FEATURE_ONCE = 2
_PATIENCE = 1.5
"""An option that takes this many times the best so far, and over a second, is given up."""


@dataclass(frozen=True)
class Case:
    """A workload with its input, and a small input of the same kind to warm an engine."""

    workload: Workload
    files: list[Path]
    """Or their folders, if that is what its jobs take."""
    warm_up: list[Path]

    @cached_property
    def size(self) -> int:
        return sum(file.stat().st_size for path in self.files for file in files_at(path))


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
        ours = [found for name, found in self.engines.items() if name in OURS]
        return self.verdict != "differ" and all(found.status == "done" for found in ours)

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
    run_once_after: float = SECONDS_TO_RUN_ONCE
    one_process: bool = False
    """Whether an engine's process stays for all workloads. Else its memory is each one's own."""


def compare(
    comparisons: list[Comparison], engines: list[Engine], method: Method
) -> Generator[Measurement, None, None]:
    """Fills in what the comparisons lack, and yields after each. One engine runs at a time."""
    if not method.one_process:
        for comparison in comparisons:
            for engine in engines:
                yield from _fill(comparison, engine, engines, method)
        return
    for engine in engines:
        with closing(EngineProcess(engine, method.timeout)) as warm:
            done: dict[str | None, Measurement] = {}
            for comparison in comparisons:
                workload = comparison.case.workload
                same = None if engine.ours else done.get(workload.peers_as)
                yield from _fill(comparison, engine, engines, method, warm, same)
                if engine.name in comparison.engines:
                    done[workload.name] = comparison.engines[engine.name]


def _fill(
    comparison: Comparison,
    engine: Engine,
    engines: list[Engine],
    method: Method,
    warm: EngineProcess | None = None,
    same: Measurement | None = None,
) -> Iterator[Measurement]:
    case, results = comparison.case, comparison.engines
    if case.workload.name not in engine.workloads or engine.name in results:
        return
    print(f"{case.workload.name} on {engine.name}", end=": ", file=sys.stderr, flush=True)
    found = results[engine.name] = same or _at_its_best(engine, case, method, warm)
    times = ", ".join(f"{seconds:.2f} s" for seconds in found.seconds)
    print(times or found.status, file=sys.stderr)
    # Reused results came first, and the table follows the order of the engines.
    for name in [each.name for each in engines if each.name in results]:
        results[name] = results.pop(name)
    yield found


def _at_its_best(
    engine: Engine, case: Case, method: Method, warm: EngineProcess | None
) -> Measurement:
    if not engine.installed:
        return Measurement("missing", error=f"add it with: pip install '{engine.requirement}'")
    if engine.options is None:
        return _measure(engine, case, method, warm=warm)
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
    if times and times[best] <= method.run_once_after and method.repeat > 1:
        found = _measure(replace(engine, option=best), case, method)
    return replace(found, tried={option: times.get(option) for option in options})


def _measure(
    engine: Engine,
    case: Case,
    method: Method,
    limit: float | None = None,
    warm: EngineProcess | None = None,
) -> Measurement:
    """`limit` shortens the time limit after the warm-up. `warm` stands in for a new process."""
    workload, runs = case.workload, []
    try:
        with (
            nullcontext(warm) if warm else closing(EngineProcess(engine, method.timeout)) as process
        ):
            cold = _run(process, workload, case.warm_up, method.output).waited
            process.timeout = min(method.timeout, limit or method.timeout)
            for _ in range(method.repeat * workload.runs):
                runs.append(_run(process, workload, case.files, method.output))
                if not engine.ours and runs[0].seconds > method.run_once_after:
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
        cold=None if workload.whole_process or warm else cold,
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
        answer = read_answer(parts, workload, engine.ours) if engine.writes else None
        return _Run(seconds, waited, process.peak_memory, answer)
    finally:
        shutil.rmtree(output)
