"""Paths on other nodes, written `node://ID/path`. The Ray runner says how to reach them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

SCHEME = "node://"
Fetch = Callable[[str, str, Sequence[tuple[int, int]]], Sequence[Any]]
"""Gives ranges of a file on a node, each an offset and a size."""


class Unreachable(OSError):
    """A node is dead, or did not answer in time."""

    def __init__(self, node: str) -> None:
        super().__init__(f"the node {node[:8]} does not answer")
        self.node = node


@dataclass
class Whereabouts:
    """Where this process is."""

    here: str = ""
    home: str = ""
    """The driver's node. A plain path that is not here is there."""
    fetch: Fetch | None = None


whereabouts = Whereabouts()


def on_node(node: str, path: str) -> str:
    """What a path on a node is called everywhere."""
    return f"{SCHEME}{node}{path}"


def node_of(path: str) -> tuple[str | None, str]:
    """The node that a path names, if it names one, and the path there."""
    if not path.startswith(SCHEME):
        return None, path
    node, slash, rest = path.removeprefix(SCHEME).partition("/")
    return node, slash + rest
