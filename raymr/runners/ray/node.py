"""The Node actor: serves its node's segments, and removes them. It runs no user code."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray

from raymr.errors import UsageError
from raymr.runners.ray.lifetime import die_with_parent
from raymr.runners.scratch import abandoned, keep_only
from raymr.runners.site import Site
from raymr.storage.nodes import Unreachable

FETCH_SECONDS = 15.0
_GONE = (ValueError, ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError)
"""No actor has the name, it has died, or Ray cannot restart it because its node is dead."""


class Node:
    """One for each node of a cluster. It holds no state, so Ray may restart it."""

    def __init__(self, node: str) -> None:
        die_with_parent()
        self._node = node

    def check(self, site: Site) -> str | None:
        """Why a job cannot run here, if it cannot."""
        try:
            site.check()
        except UsageError as error:
            return str(error)
        return None

    def read(self, path: str, ranges: Sequence[tuple[int, int]]) -> Any:
        """Some ranges of a file, joined. NumPy's arrays leave Ray's store without a copy."""
        import numpy as np

        data, at = np.empty(sum(size for _, size in ranges), np.uint8), 0
        try:
            with open(path, "rb", buffering=0) as file:
                for offset, size in ranges:
                    at += os.preadv(file.fileno(), [data.data[at : at + size]], offset)
        except OSError as error:
            return error
        return data[:at]

    def clear(self, site: Site, kept: Sequence[str], leftovers: str | None) -> None:
        """Removes a job's files but those `kept`, and the folders whose names start as given."""
        if (folder := site.own_folder(self._node)) is None:
            return
        if any(os.path.dirname(path) == folder for path in kept):
            keep_only(folder, kept)
        else:
            shutil.rmtree(folder, ignore_errors=True)
        for scratch in abandoned(os.path.dirname(folder), leftovers) if leftovers else ():
            scratch.close() if scratch.path.endswith(self._node[:8]) else scratch.keep()


class Fetcher:
    """Reads files on other nodes, from any thread."""

    def __init__(self, pool: str, namespace: str) -> None:
        self._pool, self._namespace = pool, namespace
        self._actors: dict[str, Any] = {}

    def name_of(self, node: str) -> str:
        """What the Node actor of a node is called in Ray."""
        return f"raymr-{self._pool}-{node}"

    def __call__(self, node: str, path: str, ranges: Sequence[tuple[int, int]]) -> list[Any]:
        data = None
        # The second try is for a handle that has gone stale, since idle Node actors leave.
        for _ in range(1 + (node in self._actors)) if ray.is_initialized() else ():
            with suppress(*_GONE):
                actor = self._actors.get(node) or ray.get_actor(self.name_of(node), self._namespace)
                self._actors[node] = actor
                with suppress(ray.exceptions.GetTimeoutError, ray.exceptions.ObjectLostError):
                    data = ray.get(actor.read.remote(path, ranges), timeout=FETCH_SECONDS)
                break
            self._actors.pop(node, None)
        if data is None or isinstance(data, OSError):
            raise data or Unreachable(node)
        pieces, at = [], 0
        for _, size in ranges:
            pieces.append(data[at : (at := at + size)])
        return pieces
