"""Runs one attempt of any task, and turns how it ended into a report."""

import os
import pickle
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_intdigest

from raymr import task_context
from raymr.errors import Error, InputError, StoreError
from raymr.records.pickling import noting_classes
from raymr.scheduling.messages import (
    Assignment,
    Facts,
    Failed,
    Failure,
    Finished,
    Lost,
    Output,
    Report,
)
from raymr.shuffle.pipes import Pipes
from raymr.shuffle.segments import Damaged
from raymr.tasks.blame import UserCodeError, trace
from raymr.tasks.committing import run_align, run_commit
from raymr.tasks.mapping import run_gather, run_map
from raymr.tasks.program import Program, TaskOutput
from raymr.tasks.progress import Progress, Stopped
from raymr.tasks.reducing import run_ranges, run_reduce
from raymr.tasks.task import Task

_KINDS = {
    "map": run_map,
    "ranges": run_ranges,
    "reduce": run_reduce,
    "gather": run_gather,
    "align": run_align,
    "commit": run_commit,
}


class LoadedJob:
    """A job on one worker."""

    def __init__(self, program: Program, pipes: Mapping[int, Pipes] | None = None) -> None:
        self._program, self._pipes = program, pipes or {}
        self._instances: dict[type, Any] = {}
        self.last_error: BaseException | None = None

    def run(self, assignment: Assignment, progress: Progress) -> Report | None:
        """Runs an attempt. It has nothing to report if it was told to stop."""
        task = Task(self._program, assignment, progress, self._instances, self._pipes)
        token = task_context.current.set(progress.context)
        try:
            with noting_classes(task.output.classes):
                outcome = _KINDS[task.stage.kind](task)
        except Stopped:
            return None
        except Exception as error:
            self.last_error = error
            return _report(task, error)
        finally:
            task_context.current.reset(token)
        task.output.counters = progress.context.counters
        output = pickle.dumps(outcome or task.output)
        digest, skipped = _digest(task.output), task.output.tally.skipped_records
        return Finished(assignment.attempt, output, digest, progress.total, skipped, _facts(task))

    def close(self) -> Failure | None:
        """Closes the instances of the user's classes. Returns the first error, if one raises."""
        failure = None
        while self._instances:
            kind, instance = self._instances.popitem()
            try:
                if hasattr(instance, "close"):
                    instance.close()
            except Exception as error:
                problem = f"{kind.__name__}.close() raised {type(error).__name__}:\n{trace(error)}"
                failure = failure or Failure(problem, "close")
        return failure


def _facts(task: Task) -> Facts:
    tally, keys = task.output.tally, task.keys
    records = tally.input_records + tally.received_records
    return Facts(records, keys.seen, task.output.counters, keys.heaviest())


def _digest(output: TaskOutput) -> int:
    segment = output.segment and output.segment.checksum
    parts = [file.path for part in output.parts for file in part]
    return xxh3_64_intdigest(repr((segment, parts, output.spans)).encode())


def _is_read(task: Task, stage: int) -> bool:
    """The commit needs no segment that has been reduced, and such a one may as well be gone."""
    return task.stage.kind != "commit" or (
        task.program.output is None and stage == task.stage.reads
    )


def _report(task: Task, error: Exception) -> Report:
    attempt = task.assignment.attempt
    if isinstance(error, Damaged):
        lost = tuple(
            Output(stage, index, output)
            for stage, outputs in task.assignment.inputs.items()
            for index, output in enumerate(outputs)
            if (loaded := pickle.loads(output)).owns(error.path)
            or (_is_read(task, stage) and not loaded.is_whole(error.node))
        )
        if lost or os.path.dirname(error.path) in (task.program.scratch, task.program.spills):
            return Lost(attempt, lost)
    if not isinstance(error, Error):
        return Failed(attempt, Failure(f"A {task.stage.kind} task failed:\n{trace(error)}"))
    failure = Failure(str(error), "input" if isinstance(error, InputError) else "job")
    return Failed(attempt, failure, final=not isinstance(error, UserCodeError | StoreError))
