"""Finds where a job will run, and fills in the settings that follow from that."""

from dataclasses import dataclass, replace

from raymr.formats.source import Demand
from raymr.runners import capacity
from raymr.runners.ray.session import cluster_capacity
from raymr.service import client
from raymr.settings import MOST_WORKERS, Settings
from raymr.shuffle.budget import Budget

_MEMORY_SHARE = 0.4
_LARGEST_DEFAULT_BUDGET = 2 << 30


@dataclass(frozen=True)
class Size:
    """The settings with all that raymr chooses filled in, and what follows from them."""

    settings: Settings
    demand: Demand
    most: int
    """How many workers it may use. On a cluster, that is all that may come."""
    on_cluster: bool
    service: client.Service | None

    @classmethod
    def of(cls, settings: Settings) -> "Size":
        """Joins the service or the cluster, if there is one. It starts no Ray."""
        if service := client.find(settings):
            there, on_cluster = service.hello.capacity, not service.hello.private
            fixed = service.hello.workers
        else:
            cluster = cluster_capacity(settings.address) if settings.runner == "ray" else None
            there, on_cluster, fixed = cluster or capacity.of_this_machine(), bool(cluster), None
        workers = settings.workers or fixed or there.cpus
        sharing = there.cpus if on_cluster else fixed or workers
        share = int(there.memory * _MEMORY_SHARE / sharing)
        memory = settings.memory or min(share, _LARGEST_DEFAULT_BUDGET)
        demand = Demand(workers, settings.split_size, partition_size=Budget(memory).partition)
        most = settings.workers or (MOST_WORKERS if on_cluster else workers)
        return cls(
            replace(settings, workers=workers, memory=memory), demand, most, on_cluster, service
        )
