"""This process's connection to Ray: one thread that starts Ray and then drives the Pool."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from raymr.errors import UsageError
from raymr.runners.capacity import Capacity
from raymr.runners.execution import Execution
from raymr.runners.ray.loop import TICK, Loop
from raymr.runners.site import Site
from raymr.runners.submission import Submission
from raymr.scheduling.messages import Failure
from raymr.scheduling.status import Status
from raymr.settings import resolve
from raymr.storage.nodes import whereabouts

if TYPE_CHECKING:
    from raymr.runners.ray.pool import Pool
    from raymr.runners.ray.start import OwnRay

_CANCEL_WAIT = 1.5
_CLOSE_WAIT = 10.0


class RayRunner:
    """Runs one job on this process's pool."""

    def __init__(self, execution: Execution, job: Submission, address: str | None) -> None:
        self._execution, self._job, self._address = execution, job, address
        self.ended = threading.Event()

    def start(self, session: "_Session") -> None:
        """Hands the job to the pool, on the session's thread."""
        try:
            pool = session.connect(self._address)
        except UsageError as error:
            return self.fail(Failure(str(error), "usage"))
        if not self._execution.cancelled.is_set():
            pool.submit(self._job, self.update, show)

    def run(self) -> None:
        """Returns when the job has ended."""
        session = _session()
        session.later(partial(session.submit, self))
        try:
            while not self.ended.wait(TICK) and not self._execution.cancelled.is_set():
                pass
        finally:
            if not self.ended.is_set():
                self._execution.cancelled.set()
                session.later(partial(session.cancel, self._execution.spec.id))
                if not session.is_ready or not self.ended.wait(_CANCEL_WAIT):
                    self.update(replace(self._execution.status, state="cancelled"))

    def update(self, status: Status) -> None:
        """Takes the job's latest status."""
        if not self.ended.is_set():
            self._execution.status = status
        if status.ended:
            self.ended.set()

    def fail(self, failure: Failure) -> None:
        """Ends the job, because there is no Ray to run it."""
        self.update(replace(self._execution.status, state="failed", failure=failure))


class _Session(Loop):
    """Only this thread calls Ray. Once there is no job and nothing to give back it makes no
    call at all, so the user may shut Ray down, and the next job starts afresh."""

    def __init__(self) -> None:
        super().__init__()
        self.pid = os.getpid()
        self._pool: Pool | None = None
        self._ray: Any = None
        """Identifies the connection that the pool was made on."""
        self._address: str | None = None
        self._connected = False
        self._own: OwnRay | None = None
        self._runners: list[RayRunner] = []
        self.start()

    @property
    def is_ready(self) -> bool:
        return self._pool is not None

    def submit(self, runner: RayRunner) -> None:
        self._runners = [*(r for r in self._runners if not r.ended.is_set()), runner]
        runner.start(self)

    def clear(self, site: Site, kept: Sequence[str] | None, leftovers: str | None) -> None:
        if self._pool is not None and self._ray is _connection():
            self._pool.clear(site, kept, leftovers)

    def join(self, address: str | None) -> bool:
        """Joins the Ray that a job would, if there is one that is not raymr's own."""
        import ray

        from raymr.runners.ray import start

        if ray.is_initialized() or start.find(address) is not None:
            self.attach(address)
        return ray.is_initialized() and self._own is None

    def survey(self, address: str | None) -> Capacity | None:
        from raymr.runners.ray import cluster

        return cluster.survey() if self.join(address) else None

    def find_service(self, address: str | None, name: str) -> Callable[[bytes], bytes] | None:
        from raymr.runners.ray import hosting

        return hosting.look_up(name) if self.join(address) else None

    def host_service(
        self, address: str | None, kind: type, name: str, options: Callable[[bool], object]
    ) -> Callable[[bytes], bytes]:
        from raymr.runners.ray import hosting

        self.attach(address)
        return hosting.launch(kind, name, options(self._own is not None))

    def cancel(self, job: str) -> None:
        if self._pool is not None:
            self._pool.cancel(job)

    def close(self) -> None:
        """At exit. A Ray that is still starting is left to die with this process."""
        if self.pid == os.getpid() and self._ray is not None:
            closed = threading.Event()
            self.later(self._drop)
            self.later(closed.set)
            closed.wait(_CLOSE_WAIT)

    @property
    def busy(self) -> bool:
        return self._pool is not None and self._pool.busy

    def tick(self) -> None:
        if self._pool is None or self._ray is not _connection():
            raise ConnectionError("Ray was shut down.")
        self._pool.tick()

    def crash(self, error: Exception) -> None:
        reason = f"{type(error).__name__}: {error}".strip()
        for runner in self._runners:
            runner.fail(Failure(f"Ray failed under the job. {reason}"))
        with suppress(Exception):
            self._drop()

    def attach(self, address: str | None) -> None:
        """Starts or joins Ray, unless this process is on it."""
        import ray

        from raymr.runners.ray import start

        if self._ray is not None and self._ray is not _connection():
            self._drop()
        if not ray.is_initialized():
            self._own, self._connected, self._address = start.connect(address), True, address
        here = [None, "auto", self._address, ray.get_runtime_context().gcs_address]
        if address not in here and not (address == "local" and _connection().is_head()):
            raise UsageError(f"This process is not on {address}. Call ray.shutdown() first.")
        if self._ray is None:
            self._ray = _connection()
            # After Ray's own hook, so that this one runs first and Ray's has nothing to wait for.
            atexit.unregister(self.close)
            atexit.register(self.close)

    def connect(self, address: str | None) -> "Pool":
        from raymr.runners.ray.pool import Pool

        self.attach(address)
        if self._pool is None:
            self._pool = Pool(partial(self._later_on, self._ray), self._own is not None)
            whereabouts.here = whereabouts.home = self._pool.home
            whereabouts.fetch = self._pool.fetcher
        return self._pool

    def _later_on(self, connection: Any, call: Callable[[], None]) -> None:
        """A call to Ray after its shutdown would start a new one, with none of our safeguards."""
        self.later(lambda: call() if self._ray is connection is _connection() else None)

    def _drop(self) -> None:
        import ray

        pool, alive = self._pool, self._ray is not None and self._ray is _connection()
        connected, own = self._connected, self._own
        self._pool = self._ray = self._own = self._address = None
        self._connected = False
        if alive and pool is not None and own is None:
            pool.close()
        if alive and connected:
            ray.shutdown()
        if own is not None:
            own.clear()


def ensure_ray() -> None:
    """Starts or joins Ray as a job would. Left to itself, Ray would start with no safeguards."""
    _session().ask(partial(_session().attach, resolve({}).address))


def _may_join(address: str | None) -> bool:
    return "ray" in sys.modules or (address or os.environ.get("RAY_ADDRESS")) != "local"


def cluster_capacity(address: str | None) -> Capacity | None:
    """Joins the Ray that a job would, if there is one, and says what it has. It starts none."""
    return _session().ask(partial(_session().survey, address)) if _may_join(address) else None


def find_service(address: str | None, name: str) -> Callable[[bytes], bytes] | None:
    """What calls the actor of this name on the Ray that a job would join, if there is one."""
    find = partial(_session().find_service, address, name)
    return _session().ask(find) if _may_join(address) else None


def host_service(
    address: str | None, kind: type, name: str, options: Callable[[bool], object]
) -> Callable[[bytes], bytes]:
    """Starts a named, detached actor. `options` is told whether the Ray is this process's own."""
    return _session().ask(partial(_session().host_service, address, kind, name, options))


def clear_nodes(site: Site, kept: Sequence[str] | None, leftovers: str | None = None) -> None:
    """Removes an ended job's files from the other nodes, but those `kept`. With None, all stay."""
    for session in [session for session in _current if session.pid == os.getpid()]:
        session.later(partial(session.clear, site, kept, leftovers))


def _connection() -> Any:
    import ray

    return ray._private.worker.global_worker.node if ray.is_initialized() else None


def show(printed: bytes) -> None:
    """Passes on what a job's code has printed."""
    if printed:
        with suppress(OSError, ValueError):
            sys.stderr.write(printed.decode("utf-8", "replace"))
            sys.stderr.flush()


_current: list[_Session] = []
_creating = threading.Lock()


def _session() -> _Session:
    with _creating:
        if not _current or _current[0].pid != os.getpid():
            _current[:] = [_Session()]
        return _current[0]
