"""A job as a pool takes it. It holds no object of the user's, and making it needs no Ray."""

from collections.abc import Mapping
from dataclasses import dataclass

from raymr.runners.shipping import Shipment
from raymr.scheduling.messages import JobSpec
from raymr.tasks.needs import Needs


@dataclass(frozen=True)
class Submission:
    """A job, with all that the pool must provide for it."""

    spec: JobSpec
    scratch: str
    shipment: Shipment
    needs: Mapping[str, Needs]
    workers: int
    """How many it was planned for."""
    linger: float
