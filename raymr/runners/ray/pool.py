"""The Pool: owns the coordinator and the workers, replaces the dead and kills the silent.

Ray kills an actor with its creator, so the pool creates the workers and the coordinator does not.
"""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raymr.runners.ray.coordinator import Coordinator, Order, View
from raymr.runners.ray.lifetime import Process
from raymr.runners.ray.worker import Worker
from raymr.scheduling.messages import Abort, Died, Event, Forget, Joined
from raymr.scheduling.status import Status

_COORDINATOR_PATIENCE = 10.0
_LONGEST_STEP = 1.0
_SPARE_IDLE = 3.0
_MOST_FAILED_STARTS = 20
_MOST_POLLS = 50_000
"""An async actor serves only so many calls at once, and each idle worker holds one."""


@dataclass
class _Member:
    actor: Any
    spare: bool
    process: Process | None = None


@dataclass
class _Client:
    order: Order
    update: Callable[[Status], None]
    aborted: Abort | None = None
    memory_kills: int = 0
    earlier: Status = Status()  # noqa: RUF009
    """The counts that earlier coordinators had reached."""
    latest: Status = Status()  # noqa: RUF009


class Pool:
    """All its methods run on one thread. `later` queues a call to that thread from any other."""

    def __init__(
        self, later: Callable[[Callable[[], None]], None], show: Callable[[bytes], None]
    ) -> None:
        self._later, self._show = later, show
        # Segments are local files, so every actor stays on the driver's node. They reserve no
        # CPU: a warm, idle worker must not keep the user's own Ray tasks waiting.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._options = {"num_cpus": 0, "scheduling_strategy": here, "enable_task_events": False}
        self._coordinator = (
            ray.remote(Coordinator)
            .options(
                max_restarts=-1, max_task_retries=-1, max_concurrency=_MOST_POLLS, **self._options
            )
            .remote()
        )
        self._worker_class = ray.remote(Worker)
        self._members: dict[str, _Member] = {}
        self._clients: dict[str, _Client] = {}
        self._epoch: str | None = None
        self._process: Process | None = None
        self._orders: list[Order] = []
        self._events: list[Event] = []
        self._telling = self._watching = self._again = False
        self._failed_starts = self._spares = 0
        self._silence = self._spares_unwanted = 0.0
        self._patience, self._ticked = _COORDINATOR_PATIENCE, time.monotonic()
        self._identify()

    @property
    def busy(self) -> bool:
        """Whether it has jobs."""
        return bool(self._clients)

    def submit(self, order: Order, update: Callable[[Status], None]) -> None:
        """Runs a job, and calls `update` with its status until it has ended."""
        self._clients[order.spec.id] = _Client(order, update)
        self._orders.append(order)
        self._failed_starts = 0
        self._staff()
        self._tell()
        self._watch()

    def cancel(self, job: str) -> None:
        """Cancels a job."""
        if (client := self._clients.get(job)) and client.aborted is None:
            client.aborted = Abort(job)
            self._tell(client.aborted)

    def tick(self) -> None:
        """Kills a coordinator that has frozen, for Ray to restart."""
        ticked, self._ticked = self._ticked, time.monotonic()
        self._silence += min(self._ticked - ticked, _LONGEST_STEP) if self._watching else 0
        if self._silence > self._patience:
            # A long journal takes long to replay, so each new coordinator gets longer.
            self._silence, self._patience = 0, 2 * self._patience
            if self._process is not None:
                self._process.kill()
            else:
                ray.kill(self._coordinator, no_restart=False)
            self._process = None

    def close(self) -> None:
        """Ends all its actors."""
        for member in self._members.values():
            self._kill(member)
        ray.kill(self._coordinator)

    def _when(self, reference: Any, call: Callable[[Future[Any]], None]) -> None:
        reference.future().add_done_callback(lambda done: self._later(partial(call, done)))

    # The coordinator.

    def _identify(self) -> None:
        self._telling = True
        self._when(self._coordinator.identify.remote(), self._identified)

    def _identified(self, done: Future[tuple[str, int]]) -> None:
        """A new coordinator knows nothing, so it is told all there is."""
        self._again = self._epoch is not None
        self._epoch, pid = done.result()
        self._process, self._telling = Process(pid), False
        self._orders = [client.order for client in self._clients.values()]
        self._events = [Joined(name, member.spare) for name, member in self._members.items()]
        for client in self._clients.values():
            client.earlier = client.latest
            self._events += [client.aborted] if client.aborted else []
        self._tell()

    def _tell(self, *events: Event) -> None:
        """One call at a time, since Ray may deliver an async actor's calls in any order."""
        self._events += events
        if not self._telling and (self._orders or self._events):
            told = self._coordinator.tell.remote(
                self._epoch, self._orders, self._events, self._again
            )
            self._orders, self._events, self._again, self._telling = [], [], False, True
            self._when(told, self._told)

    def _told(self, done: Future[bool]) -> None:
        self._telling = False
        if done.result():
            self._tell()
        else:
            self._identify()

    def _watch(self) -> None:
        if self._clients and not self._watching:
            self._watching, self._silence = True, 0
            self._when(self._coordinator.watch.remote(), self._watched)

    def _watched(self, done: Future[View]) -> None:
        view, self._watching = done.result(), False
        if view.epoch != self._epoch and not self._telling:
            self._identify()
        self._show(view.printed)
        for name in view.kills:
            if name in self._members:
                self._kill(self._members[name])
        for job, status in view.statuses.items():
            if (client := self._clients.get(job)) is not None:
                self._patience = _COORDINATOR_PATIENCE
                self._update(client, status)
        self._spares = view.spares
        self._staff()
        self._watch()

    def _update(self, client: _Client, status: Status) -> None:
        earlier, failure = client.earlier, status.failure
        if failure is not None and client.memory_kills:
            note = (
                f"Before this, Ray killed a worker {client.memory_kills} time(s) because its node "
                "ran out of memory. Lower workers= or memory=, or hold less in your own code."
            )
            failure = replace(failure, message=f"{failure.message}\n{note}")
        client.latest = replace(
            status,
            failure=failure,
            retries=status.retries + earlier.retries,
            backups=status.backups + earlier.backups,
            recovered=earlier.recovered if earlier.stages else status.recovered,
        )
        if status.ended:
            del self._clients[client.order.spec.id]
            self._tell(Forget(client.order.spec.id))
        client.update(client.latest)

    # The workers.

    def _staff(self) -> None:
        wanted = max((client.order.spec.crews[""] for client in self._clients.values()), default=0)
        spares = [member for member in self._members.values() if member.spare]
        for _ in range(wanted - (len(self._members) - len(spares))):
            self._hire(spare=False)
        for _ in range(self._spares - len(spares) if self._clients else 0):
            self._hire(spare=True)
        if self._spares and self._clients:
            self._spares_unwanted = time.monotonic()
        elif not self._clients or time.monotonic() - self._spares_unwanted > _SPARE_IDLE:
            for member in spares:
                self._kill(member)

    def _hire(self, spare: bool) -> None:
        name = uuid.uuid4().hex[:12]
        actor = self._worker_class.options(**self._options).remote(name, self._coordinator)
        member = self._members[name] = _Member(actor, spare)
        self._when(actor.pid.remote(), partial(self._started, member))
        self._when(actor.run.remote(), partial(self._died, name))
        self._tell(Joined(name, spare))

    def _started(self, member: _Member, done: Future[int]) -> None:
        if (error := done.exception()) is None:
            member.process, self._failed_starts = Process(done.result()), 0
            return
        self._failed_starts += 1
        if self._failed_starts >= _MOST_FAILED_STARTS:
            raise error

    def _died(self, name: str, done: Future[None]) -> None:
        self._kill(self._members.pop(name))
        for client in self._clients.values():
            client.memory_kills += isinstance(done.exception(), ray.exceptions.OutOfMemoryError)
        self._tell(Died(name))
        self._staff()

    def _kill(self, member: _Member) -> None:
        if member.process is not None:
            member.process.kill()
        ray.kill(member.actor)
