"""What the caller and a runner share while one job runs."""

import threading
from dataclasses import dataclass, field

from raymr.scheduling.messages import JobSpec
from raymr.scheduling.status import Status
from raymr.tasks.program import Program


@dataclass(eq=False)
class Execution:
    """A planned job. The runner keeps `status` up to date, and any thread may set `cancelled`."""

    spec: JobSpec
    program: Program
    status: Status = field(default_factory=Status)
    cancelled: threading.Event = field(default_factory=threading.Event)
    cause: BaseException | None = None
    """The exception behind a failure, where it was raised in this process."""
