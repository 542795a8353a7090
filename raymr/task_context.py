"""What user code can ask about the attempt that runs it."""

import operator
from collections.abc import Sequence
from contextvars import ContextVar

from raymr.errors import UsageError, describe


class Context:
    """The running attempt, as `raymr.context()` returns it."""

    def __init__(self, attempt: int) -> None:
        self.attempt = attempt
        """0 for a task's first attempt, then 1, 2, ..."""
        self.source: str | None = None
        """The name of the source being mapped, in a job with named sources."""
        self.counters: dict[str, int] = {}
        # The engine keeps these up to date: the batch's files, and the record's place in it.
        self.paths: Sequence[str] = ()
        self.position: int | None = None

    @property
    def path(self) -> str | None:
        """The file that the current record came from, if it came from one."""
        if len(self.paths) == 1:
            return self.paths[0]
        return self.paths[self.position] if self.paths and self.position is not None else None

    def count(self, name: str, n: int = 1) -> None:
        """Adds to a counter. Only the attempt that wins a task counts."""
        try:
            total = self.counters.get(name, 0) + operator.index(n)
        except TypeError:
            total = None
        if total is None or type(name) is not str:
            given = f"{describe(name)} and {describe(n)}"
            raise UsageError(f"count takes a name and a whole number, not {given}.")
        self.counters[name] = total


current: ContextVar[Context] = ContextVar("raymr.context")


def context() -> Context:
    """The attempt that is calling this mapper, combiner or reducer."""
    try:
        return current.get()
    except LookupError:
        raise UsageError(
            "raymr.context() works only in a mapper, combiner or reducer, on the thread that "
            "raymr calls it from."
        ) from None
