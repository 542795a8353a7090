"""This process's connection to Ray: one thread that starts Ray and then drives the Pool."""

import atexit
import math
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from raymr.errors import UsageError
from raymr.runners.capacity import Capacity
from raymr.runners.execution import Execution
from raymr.runners.shipping import ship
from raymr.runners.site import Site
from raymr.scheduling.messages import Failure
from raymr.scheduling.status import Status
from raymr.settings import Settings, resolve
from raymr.storage.mounts import Access
from raymr.storage.nodes import whereabouts
from raymr.tasks.needs import Needs

if TYPE_CHECKING:
    from raymr.runners.ray.pool import Pool
    from raymr.runners.ray.start import OwnRay

T = TypeVar("T")

_TICK = 0.1
_CANCEL_WAIT = 1.5
_CLOSE_WAIT = 10.0


class RayRunner:
    """Runs one job on this process's pool."""

    def __init__(
        self,
        execution: Execution,
        settings: Settings,
        site: Site,
        needs: Mapping[str, Needs],
        uris: Iterable[str],
    ) -> None:
        self._execution, self._settings, self._site, self._needs = execution, settings, site, needs
        variables = (settings.runtime_env or {}).get("env_vars")
        overridden = variables if isinstance(variables, dict) else ()
        self._shipment = ship(execution.program, site, overridden, uris)
        self.ended = threading.Event()

    def start(self, session: "_Session") -> None:
        """Hands the job to the pool, on the session's thread."""
        from raymr.runners.ray import environments
        from raymr.runners.ray.coordinator import Order
        from raymr.runners.ray.pool import Submission

        execution, settings = self._execution, self._settings
        spec, needs, scratch = execution.spec, self._needs, execution.program.scratch
        try:
            pool = session.connect(settings.address)
            if settings.runtime_env:
                uploaded = environments.upload(settings.runtime_env)
                spec, needs = environments.within(uploaded, spec, needs)
        except UsageError as error:
            return self.fail(Failure(str(error), "usage"))
        overridden = self._shipment.overridden | environments.inherited_variables()
        packed = pickle.dumps(replace(self._shipment, home=pool.home, overridden=overridden))
        order = Order(spec, scratch, packed, Access.to(scratch))
        job = Submission(
            order, self._site, needs, settings.workers or 1, settings.linger or math.inf
        )
        if not execution.cancelled.is_set():
            pool.submit(job, self.update)

    def run(self) -> None:
        """Returns when the job has ended."""
        session = _session()
        session.later(partial(session.submit, self))
        try:
            while not self.ended.wait(_TICK) and not self._execution.cancelled.is_set():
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


class _Session:
    """Only this thread calls Ray. Once there is no job and nothing to give back it makes no
    call at all, so the user may shut Ray down, and the next job starts afresh."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._pool: Pool | None = None
        self._ray: Any = None
        """Identifies the connection that the pool was made on."""
        self._address: str | None = None
        self._connected = False
        self._own: OwnRay | None = None
        self._runners: list[RayRunner] = []
        threading.Thread(target=self._serve, name="raymr", daemon=True).start()

    @property
    def is_ready(self) -> bool:
        return self._pool is not None

    def later(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def submit(self, runner: RayRunner) -> None:
        self._runners = [*(r for r in self._runners if not r.ended.is_set()), runner]
        runner.start(self)

    def clear(self, site: Site, kept: Sequence[str] | None, leftovers: str | None) -> None:
        if self._pool is not None and self._ray is _connection():
            self._pool.clear(site, kept, leftovers)

    def survey(self, address: str | None) -> Capacity | None:
        import ray

        from raymr.runners.ray import cluster, start

        if not ray.is_initialized() and start.find(address) is None:
            return None
        self.connect(address)
        return cluster.survey() if self._own is None else None

    def ask(self, call: Callable[[], T]) -> T:
        """Runs a call on the session's thread, and waits for it."""
        done = Future[T]()

        def answer() -> None:
            try:
                done.set_result(call())
            except Exception as error:
                done.set_exception(error)

        self.later(answer)
        return done.result()

    def cancel(self, job: str) -> None:
        if self._pool is not None:
            self._pool.cancel(job)

    def close(self) -> None:
        """At exit. A Ray that is still starting is left to die with this process."""
        if self.pid == os.getpid() and self.is_ready:
            closed = threading.Event()
            self.later(self._drop)
            self.later(closed.set)
            closed.wait(_CLOSE_WAIT)

    def _serve(self) -> None:
        while True:
            try:
                busy = self._pool is not None and self._pool.busy
                with suppress(queue.Empty):
                    self._calls.get(timeout=_TICK if busy else None)()
                if self._pool is not None and self._pool.busy:
                    self._check_connection()
                    self._pool.tick()
            except Exception as error:
                reason = f"{type(error).__name__}: {error}".strip()
                for runner in self._runners:
                    runner.fail(Failure(f"Ray failed under the job. {reason}"))
                with suppress(Exception):
                    self._drop()

    def connect(self, address: str | None) -> "Pool":
        import ray

        from raymr.runners.ray import start
        from raymr.runners.ray.pool import Pool

        if self._pool is not None and self._ray is not _connection():
            self._drop()
        if not ray.is_initialized():
            self._own, self._connected, self._address = start.connect(address), True, address
        here = [None, "auto", self._address, ray.get_runtime_context().gcs_address]
        if address not in here and not (address == "local" and _connection().is_head()):
            raise UsageError(f"This process is not on {address}. Call ray.shutdown() first.")
        if self._pool is None:
            self._ray = connection = _connection()
            self._pool = Pool(partial(self._later_on, connection), _show, self._own is not None)
            whereabouts.here = whereabouts.home = self._pool.home
            whereabouts.fetch = self._pool.fetcher
            # After Ray's own hook, so that this one runs first and Ray's has nothing to wait for.
            atexit.unregister(self.close)
            atexit.register(self.close)
        return self._pool

    def _later_on(self, connection: Any, call: Callable[[], None]) -> None:
        """A call to Ray after its shutdown would start a new one, with none of our safeguards."""
        self.later(lambda: call() if self._ray is connection is _connection() else None)

    def _check_connection(self) -> None:
        if self._ray is not _connection():
            raise ConnectionError("Ray was shut down.")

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
    _session().ask(partial(_session().connect, resolve({}).address))


def cluster_capacity(address: str | None) -> Capacity | None:
    """Joins the Ray that a job would, if there is one, and says what it has. It starts none."""
    return _session().ask(partial(_session().survey, address))


def clear_nodes(site: Site, kept: Sequence[str] | None, leftovers: str | None = None) -> None:
    """Removes an ended job's files from the other nodes, but those `kept`. With None, all stay."""
    for session in [session for session in _current if session.pid == os.getpid()]:
        session.later(partial(session.clear, site, kept, leftovers))


def _connection() -> Any:
    import ray

    return ray._private.worker.global_worker.node if ray.is_initialized() else None


def _show(printed: bytes) -> None:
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
