"""What a cluster has now, and what its autoscaler may add."""

from collections.abc import Mapping
from typing import Any

import ray
from ray._private.state import state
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


def unmet(resources: Mapping[str, float]) -> str | None:
    """What is wrong with a worker's resources, if no node has them or ever will."""
    config = state.get_cluster_config()
    groups = [dict(g.resources) for g in config.node_group_configs if g.max_count] if config else []
    # A group of nodes need not state its memory ahead.
    shapes = [*live_nodes().values(), *({"memory": float("inf")} | group for group in groups)]
    wanted = {name: amount for name, amount in resources.items() if amount}
    if any(all(shape.get(n, 0) >= amount for n, amount in wanted.items()) for shape in shapes):
        return None
    most = {name: max(shape.get(name, 0) for shape in shapes) for name in wanted}
    short = [
        f"{n}={wanted[n]:g} (the most on one is {most[n]:g})" for n in wanted if most[n] < wanted[n]
    ]
    together = " and ".join(f"{name}={amount:g}" for name, amount in wanted.items())
    growth = ", nor any that the autoscaler may add," if groups else ""
    return f"No node{growth} has {', '.join(short) or f'{together} together'}"


def pinned(node: str) -> dict[str, Any]:
    """The options of an actor that stays on one node and reserves nothing."""
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here, "enable_task_events": False}
