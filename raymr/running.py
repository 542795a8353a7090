"""`run` and `submit`: check a job, plan it, run it, and clean up after it."""

import atexit
import os
import pickle
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, TypeAlias

from raymr.errors import Cancelled, Error, InputError, JobError, UsageError, describe
from raymr.formats.listing import Path
from raymr.formats.output import Output, claim, locate
from raymr.formats.source import Demand, Source
from raymr.formats.stored import OutputSource, SegmentSource
from raymr.job import Job
from raymr.result import Result
from raymr.runners import capacity
from raymr.runners.execution import Execution
from raymr.runners.inline import InlineRunner
from raymr.runners.ray.session import RayRunner
from raymr.runners.scratch import Scratch, root_for
from raymr.scheduling.status import Status
from raymr.settings import Settings, resolve
from raymr.shuffle.budget import Budget
from raymr.status.live import showing
from raymr.tasks import plan
from raymr.tasks.committing import Outcome

Input: TypeAlias = Source | Result

_MEMORY_SHARE = 0.4
_LARGEST_DEFAULT_BUDGET = 2 << 30
_ERRORS: dict[str, type[Error]] = {"job": JobError, "input": InputError, "usage": UsageError}


def run(
    job: Job | Sequence[Job],
    source: Input | Mapping[str, Input],
    output: Path | None = None,
    **settings: Any,
) -> Result:
    """Runs a job, or a list of jobs as a chain, and returns its records.

    With no `output`, they last as long as the Result. docs/settings.md lists the settings.
    """
    return _Launch(job, source, output, resolve(settings)).finish()


def submit(
    job: Job | Sequence[Job],
    source: Input | Mapping[str, Input],
    output: Path | None = None,
    **settings: Any,
) -> "Handle":
    """Starts a job as `run` does, and returns at once. It is cancelled if the process exits."""
    given = resolve(settings)
    return Handle(_Launch(job, source, output, replace(given, progress=bool(given.progress))))


def check_output(output: Path | None, source: Input) -> None:
    """Refuses an output that is in the way, ahead of the job that will write it."""
    if output is not None:
        _output(output, "", _sources(source), resolve({}))


class Handle:
    """A submitted job."""

    def __init__(self, launch: "_Launch") -> None:
        self._execution = launch.execution
        self._future: Future[Result] = Future()
        atexit.register(self.cancel)
        threading.Thread(target=self._finish, args=[launch], daemon=True).start()

    def status(self) -> Status:
        """How far the job has come."""
        status = self._execution.status
        return (
            status if self._future.done() or not status.ended else replace(status, state="running")
        )

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the job. Raises its error, or TimeoutError after `timeout` seconds."""
        if not wait([self._future], timeout).done:
            raise _StillRunning(f"The job is still running after {timeout} seconds.")
        return self._future.result()

    def cancel(self) -> bool:
        """Stops the job and removes its files. Returns False if it had ended otherwise."""
        self._execution.cancelled.set()
        return isinstance(self._future.exception(), Cancelled)

    def _finish(self, launch: "_Launch") -> None:
        try:
            self._future.set_result(launch.finish())
        except BaseException as error:
            self._future.set_exception(error)
        atexit.unregister(self.cancel)


class _StillRunning(Error, TimeoutError):
    """`Handle.result` gave up waiting."""


class _Launch:
    """One job, from its checks to its Result. All that can be refused is refused on creation."""

    def __init__(self, job: Any, source: Any, output: Path | None, settings: Settings) -> None:
        self._started = time.monotonic()
        self._inputs = source  # A Result must not be collected while a job reads it.
        self._settings = settings = _sized(settings)
        jobs, sources = _chain(job), _sources(source)
        plan.check(jobs, sources)
        id = uuid.uuid4().hex[:16]
        self._output = None if output is None else _output(output, id, sources, settings)
        self._scratch = Scratch.create(root_for(settings.scratch), id)
        try:
            demand = Demand(
                settings.workers or 1,
                settings.split_size,
                scratch=self._scratch.path,
                partition_size=Budget(settings.memory or 1).partition,
            )
            outline = plan.outline(jobs, sources, demand, self._output is not None)
            program = plan.program_of(id, jobs, sources, outline, settings, demand, self._output)
            self.execution = Execution(plan.spec_of(id, outline, settings), program)
            inline = settings.runner == "inline"
            self._runner = (
                InlineRunner(self.execution)
                if inline
                else RayRunner(self.execution, settings.address)
            )
            if self._output is not None:
                self._scratch.link(self._output.work)
                self._output.prepare()
        except BaseException:
            self._scratch.close()
            raise

    def finish(self) -> Result:
        try:
            with showing(lambda: self.execution.status, self._settings.progress):
                self._runner.run()
            return self._result()
        except BaseException:
            self._clean_up()
            raise

    def _result(self) -> Result:
        status = self.execution.status
        seconds = time.monotonic() - self._started
        ran: dict[str, Any] = {
            "seconds": seconds,
            "retries": status.retries,
            "backups": status.backups,
            "stages": status.stages,
        }
        # A job that is cancelled just after its commit has an output all the same.
        if self._output is not None and (manifest := self._output.published()):
            self.execution.status = replace(status, state="done")
            self._clean_up()
            return Result(manifest, OutputSource(self._output.path, manifest), **ran)
        if status.failure is not None:
            raise _ERRORS[status.failure.kind](status.failure.message) from self.execution.cause
        if status.output is None:
            raise Cancelled("The job was cancelled.")
        if self._output is not None:
            raise JobError(f"Another job replaced {self._output.name} as soon as it was written.")
        outcome: Outcome = pickle.loads(status.output)
        self._scratch.keep_only(segment.path for segment in outcome.segments)
        source = SegmentSource(outcome.manifest.shape, outcome.segments)
        return Result(outcome.manifest, source, self._scratch, **ran)

    def _clean_up(self) -> None:
        if self._output is not None:
            locate(self._output.path)
        self._scratch.close()


def _sized(settings: Settings) -> Settings:
    workers = settings.workers or capacity.cpus()
    share = min(int(capacity.memory() * _MEMORY_SHARE / workers), _LARGEST_DEFAULT_BUDGET)
    return replace(settings, workers=workers, memory=settings.memory or share)


def _chain(job: Any) -> list[Job]:
    jobs = list(job) if isinstance(job, list | tuple) else [job]
    if not jobs or not all(isinstance(link, Job) for link in jobs):
        raise UsageError(f"A Job or a list of Jobs is needed, not {describe(job)}.")
    return jobs


def _sources(source: Any) -> plan.Sources:
    named = source if isinstance(source, Mapping) else {None: source}
    if source is named and not (named and all(type(name) is str for name in named)):
        raise UsageError(f"Named sources are a dict of names and sources, not {describe(source)}.")
    for given in named.values():
        if not isinstance(given, Input):
            hint = (
                "read_text(path)" if isinstance(given, str | os.PathLike) else "from_items(items)"
            )
            raise UsageError(f"A source is needed, not {describe(given)}. Try raymr.{hint}.")
    return {name: s.source if isinstance(s, Result) else s for name, s in named.items()}


def _output(given: Path, job: str, sources: plan.Sources, settings: Settings) -> Output:
    if not isinstance(given, str | os.PathLike) or not (name := os.fspath(given)):
        raise UsageError(f"The output must be the path of a folder, not {describe(given)}.")
    path = locate(name)
    replaces = claim(
        name, path, settings.overwrite, lambda: [f for s in sources.values() for f in s.files()]
    )
    return Output(name, path, job, replaces)
