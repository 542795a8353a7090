"""What clients and the service tell each other."""

from dataclasses import dataclass

from raymr.runners.capacity import Capacity
from raymr.scheduling.status import Status


@dataclass(frozen=True)
class Hello:
    """What a client must know of the service before it plans a job."""

    name: str
    capacity: Capacity
    workers: int | None
    """How many there are, or None if they follow the cluster."""
    private: bool
    address: str
    """Of its Ray."""
    home: str
    user: int
    page: str | None
    pid: int


@dataclass(frozen=True)
class Ticket:
    """What the service needs besides the job, to show it and to clear up after it."""

    title: str
    output: str | None
    folders: tuple[str, ...]
    """Those that go when it has ended, if its client has gone."""
    outlives: bool
    report: str | None


@dataclass(frozen=True)
class News:
    """What has happened to a job since its client last asked."""

    status: Status
    laps: int
    printed: bytes
