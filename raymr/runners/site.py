"""What a job needs of the node that a worker is on: folders of its own, and the shared paths."""

import fcntl
import math
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from raymr.errors import UsageError
from raymr.runners.scratch import Scratch, root_for
from raymr.storage import files
from raymr.storage.nodes import on_node

_MOST_CHECKED = 200
_COPY_BYTES = 16 << 20


@dataclass(frozen=True)
class SharedPath:
    """A local path that every node must see as the driver does."""

    what: str
    path: str
    signature: tuple[int, int] | None
    """A file's size and time. A folder of the job's own need only be there."""


@dataclass(frozen=True)
class Site:
    """A job's local paths, as its driver has them."""

    scratch: str
    named: bool
    """Whether the user named the scratch folder, which may then be one that the nodes share."""
    shared: tuple[SharedPath, ...]

    def check(self) -> None:
        """Refuses a path that this node does not see."""
        for shared in self.shared:
            if not os.path.exists(shared.path) or shared.signature not in (
                None,
                _signature(shared.path),
            ):
                raise UsageError(
                    f"The node {socket.gethostname()} does not see {shared.what} as the driver "
                    "does. Put it on storage that all nodes share, such as NFS or s3://."
                )

    def own_folder(self, node: str) -> str | None:
        """Where a node that is not the driver's keeps the job's files, unless it shares scratch."""
        root, name = os.path.split(self.scratch)
        if self.named and os.path.isdir(self.scratch):
            return None
        return os.path.join(root if self.named else root_for(None), f"{name}-{node[:8]}")

    def enter(self, node: str) -> str:
        """Checks a node that is not the driver's, and returns the job's folder there."""
        self.check()
        if (folder := self.own_folder(node)) is None:
            return self.scratch
        with suppress(BlockingIOError):  # Another worker is making it.
            Scratch.at(folder).keep()
        return on_node(node, folder)


def shared_paths(inputs: Sequence[str], output: tuple[str, str] | None) -> tuple[SharedPath, ...]:
    """The output's name and work folder, and an even sample of the input files."""
    sample = inputs[:: math.ceil(len(inputs) / _MOST_CHECKED) or 1]
    found = [SharedPath(f"the input {path}", path, _signature(path)) for path in sample]
    if output is not None and not files.is_remote(output[1]):
        found.append(SharedPath(f"the folder of the output {output[0]}", output[1], None))
    return tuple(found)


def copy_near(path: str, size: int, folder: str) -> str:
    """A local path with a file's contents. Of a node's workers, only the first copies it."""
    if files.is_near(path):
        return files.local(path)
    copy = os.path.join(files.local(folder), os.path.basename(path))
    with open(copy, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        for offset in range(os.path.getsize(copy), size, _COPY_BYTES):
            file.write(files.read_ranges(path, [(offset, min(_COPY_BYTES, size - offset))])[0])
    return copy


def _signature(path: str) -> tuple[int, int]:
    stat = os.stat(path)
    return stat.st_size, stat.st_mtime_ns
