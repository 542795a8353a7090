"""PageRank, one job a round. The edges stay on disk; the nodes and ranks must fit in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

import raymr


def read_edge(record: Any) -> Iterator[tuple[Any, Any]]:
    """The edge in a line, a pair or a row of two columns."""
    if isinstance(record, str):
        ends = record.split()
        if not ends or ends[0].startswith(("#", "%")):
            return
    else:
        ends = list(record.values() if isinstance(record, dict) else record)
    if len(ends) != 2 or None in ends or "" in ends:
        raise raymr.InputError(f"An edge is two nodes, FROM and TO, not {record!r:.200}.")
    yield ends[0], ends[1]


def distinct(node: Any, targets: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    return ((node, target) for target in dict.fromkeys(targets))


def number(source: Any) -> tuple[list[Any], raymr.Result]:
    """The nodes, and each distinct edge as a pair of their positions."""
    ends = raymr.Job(key={"from": "key", "to": "value"}, reducer=raymr.Count(), sort=True)
    with raymr.run(raymr.Job(read_edge, distinct), source) as edges:
        nodes = [node for node, _ in raymr.run(ends, {"from": edges, "to": edges})]
        places = raymr.broadcast({node: place for place, node in enumerate(nodes)})
        numbered = raymr.Job(lambda edge: [(places.value[edge[0]], places.value[edge[1]])])
        return nodes, raymr.run(numbered, edges)


def by_node(totals: raymr.Job, edges: raymr.Result, size: int) -> Any:
    """Runs a job that gives a number for some of the nodes. The others get zero."""
    with raymr.run(totals, edges) as result:
        table = result.to_arrow()
    return np.bincount(table["key"].to_numpy(), table["value"].to_numpy(), size)


def spreading(shares: Any) -> raymr.Job:
    """Sends each node's share along each of its edges."""
    sent = raymr.broadcast(shares)

    def spread(edges: pa.Table) -> dict[str, Any]:
        return {"key": edges["value"], "value": sent.value[edges["key"].to_numpy()]}

    return raymr.Job(raymr.batched(spread), raymr.Sum())


def job(
    source: Any, damping: float = 0.85, tolerance: float = 1e-6, max_rounds: int = 200
) -> raymr.Result:
    """Ranks the nodes of a list of edges, highest first. A repeated edge counts once.

    Stops when a round changes the ranks, which add up to 1, by less than TOLERANCE in all.
    """
    if not (0 <= damping <= 1 and tolerance > 0 and max_rounds > 0):
        raise raymr.UsageError(
            "--damping must be from 0 to 1, and --tolerance and --max-rounds above 0."
        )
    nodes, edges = number(source)
    if not (size := len(nodes)):
        return edges
    with edges:
        degrees = by_node(raymr.Job(reducer=raymr.Count()), edges, size)
        ranks = np.full(size, 1 / size)
        for rounds in range(1, max_rounds + 1):
            received = by_node(spreading(ranks / np.maximum(degrees, 1)), edges, size)
            # A node with no edge out shares its rank among all nodes.
            received += ranks[degrees == 0].sum() / size
            before, ranks = ranks, damping * received + (1 - damping) / size
            if (change := np.abs(ranks - before).sum()) < tolerance:
                pairs = sorted(zip(nodes, ranks.tolist()), key=lambda pair: -pair[1])
                result = raymr.run(raymr.Job(), raymr.from_items(pairs))
                result.counters["rounds"] = rounds
                return result
    raise raymr.JobError(
        f"The ranks still changed by {change:.2g} in round {max_rounds}. "
        "Raise --max-rounds or --tolerance."
    )
