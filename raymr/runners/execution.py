"""What the caller and a runner share while one job runs."""

import threading
from dataclasses import dataclass, field

from raymr.scheduling.messages import JobSpec
from raymr.scheduling.status import Status
from raymr.status.history import History
from raymr.tasks.program import Program


@dataclass(eq=False)
class Execution:
    """A planned job. The runner keeps `status` up to date, and any thread may set `cancelled`."""

    spec: JobSpec
    program: Program
    history: History
    cancelled: threading.Event = field(default_factory=threading.Event)
    cause: BaseException | None = None
    """The exception behind a failure, where it was raised in this process."""

    @property
    def status(self) -> Status:
        """How far the job has come."""
        return self.history.status

    @status.setter
    def status(self, status: Status) -> None:
        self.history.note(status)
