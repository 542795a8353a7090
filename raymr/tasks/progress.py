"""How far an attempt has come. The attempt writes it, and heartbeats read it from outside."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from raymr.scheduling.messages import Attempt, Beat
from raymr.task_context import Context


class Stopped(BaseException):
    """The attempt is of no use any more. User code that catches Exception does not catch it."""


class Progress:
    """One attempt's progress, in bytes of its input."""

    def __init__(self, attempt: Attempt, on_tick: Callable[[], None] = lambda: None) -> None:
        self.attempt, self._on_tick = attempt, on_tick
        self.context = Context(attempt.number)
        self.ticks = self.done = self.total = 0
        self.record_weight = 0.0
        """The bytes of each record of the batch that a mapper is in."""
        self.stopped = self._preparing = False
        self._changes = 0
        self._seen: object = None

    def tick(self, done: int = 0) -> None:
        """Notes that something got done, and ends the attempt if it has been told to stop."""
        self.ticks += 1
        self.done += done
        self.check()

    def check(self) -> None:
        """Ends the attempt if it has been told to stop."""
        self._on_tick()
        if self.stopped:
            raise Stopped

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Marks time that does not count towards a backup."""
        self._preparing = True
        try:
            yield
        finally:
            self._preparing = False
        self.ticks += 1

    def beat(self, worker: str, turn: int) -> Beat:
        """The heartbeat that tells this."""
        position = self.context.position
        self._changes += (self.ticks, position) != self._seen
        self._seen = self.ticks, position
        done = min(self.done + int(self.record_weight * (position or 0)), self.total)
        return Beat(worker, turn, self.attempt, self._changes, done, self.total, self._preparing)
