"""Decides whether resources that no node has are worth waiting for.

Ray's autoscalers do not publish the node types that they may add. Version 2 does say which waiting
requests it cannot meet. Version 1 shows only whether it is a stand-in that adds no nodes.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler._private.util import format_readonly_node_type
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from raymr.runners.ray import cluster

_GCS_SECONDS = 10
_VERDICT_SECONDS = 10.0
"""Two rounds of the autoscaler."""
_RETURN_SECONDS = 120.0
"""For a lost node to come back, or for an autoscaler to start."""


@dataclass(frozen=True)
class Shortage:
    """Resources that no node has, and for how many seconds that may last."""

    message: str
    patience: float


@dataclass
class Supply:
    """Watches over the resources of one job's crews."""

    private: bool
    """Whether the Ray is raymr's own, which never grows."""
    _met: set[str] = field(default_factory=set)
    _since: dict[tuple[str, float], float] = field(default_factory=dict)

    def check(self, crews: Mapping[str, Mapping[str, float]], now: float) -> list[Shortage]:
        """The shortages that there are, each with the patience that is left."""
        nodes, found, since = list(cluster.live_nodes().values()), [], {}
        for crew, resources in crews.items():
            wanted = {name: amount for name, amount in resources.items() if amount}
            if (lack := _lack(wanted, nodes)) is None:
                self._met.add(crew)
                continue
            patience = 0 if self.private else _patience(wanted)
            patience = max(patience, _RETURN_SECONDS) if crew in self._met else patience
            since[crew, patience] = start = self._since.get((crew, patience), now)
            message = f"No node has {lack}, which each of the job's workers needs."
            found.append(Shortage(message, patience - (now - start)))
        self._since = since
        return found


def _lack(wanted: Mapping[str, float], nodes: list[dict[str, float]]) -> str | None:
    if any(all(node.get(n, 0) >= amount for n, amount in wanted.items()) for node in nodes):
        return None
    most = {name: max((node.get(name, 0) for node in nodes), default=0) for name in wanted}
    short = [
        f"{n}={wanted[n]:g} (the most on one is {most[n]:g})" for n in wanted if most[n] < wanted[n]
    ]
    together = " and ".join(f"{name}={amount:g}" for name, amount in wanted.items())
    return ", ".join(short) or f"{together} together"


def _patience(wanted: Mapping[str, float]) -> float:
    gcs = internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True, gcs_client=gcs):
        reply = GetClusterStatusReply.FromString(gcs.get_cluster_status(timeout_s=_GCS_SECONDS))
        state = reply.autoscaling_state
        if not reply.HasField("autoscaling_state"):
            return _RETURN_SECONDS
        # Requests beyond the most nodes allowed are listed too, while the first are on their way.
        coming = (
            state.pending_instance_requests
            or state.pending_instances
            or state.failed_instance_requests
        )
        refused = [dict(request.resources_bundle) for request in state.infeasible_resource_requests]
        return _VERDICT_SECONDS if wanted in refused and not coming else math.inf
    status = gcs.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None, timeout=_GCS_SECONDS)
    types = json.loads(status or "{}").get("autoscaler_report", {}).get("active_nodes")
    if not types:
        return _RETURN_SECONDS
    node_id = "0" * 56
    prefix, length = format_readonly_node_type(""), len(format_readonly_node_type(node_id))
    is_fixed = all(name.startswith(prefix) and len(name) == length for name in types)
    return 0 if is_fixed else math.inf
