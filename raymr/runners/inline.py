"""The inline runner: the worker's loop with one worker, on the calling thread, so pdb works."""

import time
from dataclasses import replace
from itertools import count

from raymr.runners.execution import Execution
from raymr.runners.journal import Journal
from raymr.scheduling.messages import (
    Abort,
    Assignment,
    Event,
    Failure,
    Joined,
    Record,
    Report,
    Request,
    Submit,
)
from raymr.scheduling.scheduler import Scheduler
from raymr.status.history import dated
from raymr.tasks.attempt import LoadedJob
from raymr.tasks.blame import trace
from raymr.tasks.progress import Progress

_WORKER = "inline"
_STATUS_EVERY = 0.1


class InlineRunner:
    """Runs one job."""

    def __init__(self, execution: Execution) -> None:
        self._execution, self._scheduler = execution, Scheduler()
        self._journal = Journal(execution.program.scratch)
        self._turn, self._shown = 0, 0.0
        self._progress: Progress | None = None

    def run(self) -> None:
        """Returns when the job has ended."""
        execution, job = self._execution, LoadedJob(self._execution.program)
        self._handle(Submit(replace(execution.spec, backup_after=None), self._journal.read()))
        self._handle(Joined(_WORKER))
        report: Report | None = None
        try:
            for self._turn in count():
                if execution.cancelled.is_set():
                    self._handle(Abort(execution.spec.id))
                self._handle(Request(_WORKER, self._turn, report))
                task = self._scheduler.take(_WORKER, self._turn, time.monotonic())
                if failure := self._write_journal():
                    self._handle(Abort(execution.spec.id, failure))
                    continue
                if not isinstance(task, Assignment):
                    break
                self._progress = Progress(task.attempt, self._on_tick)
                report = job.run(task, self._progress)
        except KeyboardInterrupt:
            self._handle(Abort(execution.spec.id))
            self._handle(Request(_WORKER, self._turn + 1))
            self._show()
            raise
        except SystemExit as error:
            self._handle(Abort(execution.spec.id, Failure(f"User code exited:\n{trace(error)}")))
            self._handle(Request(_WORKER, self._turn + 1))
        finally:
            if failure := job.close():
                self._handle(Abort(execution.spec.id, failure))
        execution.cause = job.last_error and job.last_error.__cause__
        self._show()

    def _handle(self, event: Event) -> None:
        self._scheduler.handle(event, time.monotonic())

    def _write_journal(self) -> Failure | None:
        entries = [c.entry for c in self._scheduler.commands() if isinstance(c, Record)]
        return self._journal.append(entries) if entries else None

    def _on_tick(self) -> None:
        assert self._progress is not None
        self._progress.stopped = self._execution.cancelled.is_set()
        if time.monotonic() - self._shown > _STATUS_EVERY:
            self._handle(self._progress.beat(_WORKER, self._turn))
            self._show()

    def _show(self) -> None:
        self._shown = time.monotonic()
        status = self._scheduler.status(self._execution.spec.id, self._shown)
        assert status is not None
        self._execution.status = replace(status, laps=dated(status.laps, self._shown))
