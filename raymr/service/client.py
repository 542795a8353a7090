"""Finds the service, and runs a job on it."""

import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from raymr.errors import Error, UsageError
from raymr.runners.execution import Execution
from raymr.runners.ray import session
from raymr.runners.site import Site
from raymr.runners.submission import Submission
from raymr.scheduling.messages import Failure
from raymr.service.link import Gone, Link
from raymr.service.messages import Hello, News, Ticket
from raymr.settings import Settings
from raymr.storage.nodes import Unreachable, whereabouts

_CANCEL_WAIT = 1.5


class Left(Error):
    """This process is exiting, and has left its job to the service."""


@dataclass(frozen=True)
class Service:
    """A service that has answered."""

    link: Link
    hello: Hello

    def clear(self, site: Site, kept: Sequence[str] | None, leftovers: str | None = None) -> None:
        """Removes an ended job's files from the other nodes, but those `kept`."""
        with suppress(Gone):
            self.link.call("clear", site, kept, leftovers)


def reach(settings: Settings) -> Link | None:
    """The way to the service on the Ray that these settings choose, if there is one."""
    name, address = settings.service, settings.address or os.environ.get("RAY_ADDRESS")
    if name == "none" or address == "local":
        return None
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    link = None if connected else Link.by_socket(name)
    with suppress(UsageError):  # One of another version may be on another Ray too.
        if link and (address in (None, "", "auto") or address == link.call("hello").address):
            return link
    send = session.find_service(settings.address, name)
    return None if send is None else Link(send, name)


def find(settings: Settings) -> Service | None:
    """The service that a job should run on."""
    link = reach(settings) if settings.runner == "ray" else None
    return None if link is None else Service(link, link.call("hello"))


def require(settings: Settings) -> Link:
    """The way to the service, for a command that is of no use without one."""
    # "local" keeps a job off the service, but is also how a service's own Ray is asked for.
    local = (settings.address or os.environ.get("RAY_ADDRESS")) == "local"
    if (link := Link.by_socket(settings.service) if local else reach(settings)) is None:
        raise UsageError(
            f"No service called {settings.service} is running. Start one: raymr serve."
        )
    return link


class ServiceRunner:
    """Runs one job on the service's pool."""

    def __init__(
        self, service: Service, execution: Execution, job: Submission, ticket: Ticket
    ) -> None:
        self._link, self._execution, self._ticket = service.link, execution, ticket
        self._job: Submission | None = _with_whole_paths(job)
        self._choice = threading.Lock()
        """Taken for good by whichever comes first: the job's end, or this process's."""
        if service.hello.user != os.getuid():
            raise UsageError(
                "The service runs as another user, who cannot read this job's private scratch. "
                "Submit as that user, or do without it: service=none (--service none)."
            )
        if whereabouts.fetch is None or not service.hello.private:
            whereabouts.here = whereabouts.home = service.hello.home
            whereabouts.fetch = partial(_fetch, service.link)

    def start(self, outlives: bool) -> None:
        """Hands the job over. Unless it `outlives` this process, it stops when that does."""
        if self._job is not None:
            job, self._job = self._job, None
            self._link.call("submit", job, replace(self._ticket, outlives=outlives))

    def run(self) -> None:
        """Returns when the job has ended."""
        execution, laps = self._execution, 0
        try:
            self.start(outlives=False)
            while not execution.status.ended and not execution.cancelled.is_set():
                laps = self._follow(laps)
        except Gone as error:
            execution.status = replace(
                execution.status, state="failed", failure=Failure(str(error))
            )
        finally:
            if not execution.status.ended:
                self._cancel(laps)
            if not self._choice.acquire(blocking=False):
                raise Left("This process is exiting, and has left the job to the service.")
            with suppress(Gone, UsageError):
                self._link.call("claim", execution.history.id)

    def leave(self) -> bool:
        """Leaves clearing up to the service. False if `run` has claimed it already."""
        return self._choice.acquire(blocking=False)

    def _follow(self, laps: int) -> int:
        news: News = self._link.call("poll", self._execution.history.id, laps)
        session.show(news.printed)
        self._execution.status = news.status
        return news.laps

    def _cancel(self, laps: int) -> None:
        execution, deadline = self._execution, time.monotonic() + _CANCEL_WAIT
        with suppress(Gone, UsageError):
            self._link.call("cancel", execution.history.id)
            while not execution.status.ended and time.monotonic() < deadline:
                laps = self._follow(laps)
        if not execution.status.ended:
            execution.status = replace(execution.status, state="cancelled")


def _fetch(link: Link, node: str, path: str, ranges: Sequence[tuple[int, int]]) -> Any:
    try:
        return link.call("fetch", node, path, ranges)
    except Gone:
        raise Unreachable(node) from None


def _with_whole_paths(job: Submission) -> Submission:
    """The service uploads a `runtime_env`'s folders, and it runs in a folder of its own."""

    def whole(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(whole, value))
        return os.path.abspath(value) if isinstance(value, str) and os.path.exists(value) else value

    def mended(environment: Any) -> Any:
        paths = {
            n: whole(environment[n]) for n in ("working_dir", "py_modules") if n in environment
        }
        lists = {
            n: whole(v) for n in ("pip", "uv", "conda") if isinstance(v := environment.get(n), str)
        }
        return {**environment, **paths, **lists}

    needs = {
        crew: replace(own, runtime_env=own.runtime_env and mended(own.runtime_env))
        for crew, own in job.needs.items()
    }
    return replace(job, needs=needs)
