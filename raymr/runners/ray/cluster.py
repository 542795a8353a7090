"""What a cluster has now."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raymr.runners.capacity import Capacity

_RAY_SHARE = 0.7
"""Ray offers about this much of a node's memory, and keeps the rest for its object store."""


def live_nodes() -> dict[str, dict[str, float]]:
    """The resources of each node."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def survey() -> Capacity:
    """The CPUs of all nodes, and the memory that goes with them on the node that has least."""
    nodes = [node for node in live_nodes().values() if node.get("CPU")]
    cpus = max(1, int(sum(node["CPU"] for node in nodes)))
    shares = [node["memory"] / _RAY_SHARE / node["CPU"] for node in nodes if node.get("memory")]
    return Capacity(cpus, int(min(shares, default=2 << 30) * cpus))


def pinned(node: str) -> dict[str, Any]:
    """The options of an actor that stays on one node and reserves nothing."""
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here, "enable_task_events": False}
