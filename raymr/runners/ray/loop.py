"""One thread that runs calls in turn, and ticks between them while there is anything to do."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

TICK = 0.1


class Loop:
    """A Pool lives on one of these."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def start(self) -> None:
        """Starts the thread."""
        threading.Thread(target=self._serve, name="raymr", daemon=True).start()

    def later(self, call: Callable[[], None]) -> None:
        """Queues a call, from any thread."""
        self._calls.put(call)

    def ask(self, call: Callable[[], T]) -> T:
        """Runs a call on the loop's thread, and waits for it."""
        done = Future[T]()

        def answer() -> None:
            try:
                done.set_result(call())
            except Exception as error:
                done.set_exception(error)

        self.later(answer)
        return done.result()

    @property
    def busy(self) -> bool:
        """Whether it must tick."""
        raise NotImplementedError

    def tick(self) -> None:
        """Looks at timers."""
        raise NotImplementedError

    def crash(self, error: Exception) -> None:
        """Deals with an error in a call or a tick."""
        raise NotImplementedError

    def _serve(self) -> None:
        while True:
            try:
                with suppress(queue.Empty):
                    self._calls.get(timeout=TICK if self.busy else None)()
                if self.busy:
                    self.tick()
            except Exception as error:
                self.crash(error)
