"""How a client reaches the service: by its name in Ray or, on its machine, by a private socket.

The socket spares a short command the second that it takes to import Ray and join it.
"""

import os
import pickle
import re
import stat
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from raymr.errors import JobError, UsageError

Send = Callable[[bytes], bytes]


class Gone(JobError):
    """The service does not answer."""


@cache
def own_version() -> str:
    """What a client and the service must have in common, since they exchange pickles."""
    root, digest = Path(__file__).parent.parent, xxh3_64()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] != "apps":
            digest.update(path.read_bytes())
    python = ".".join(map(str, sys.version_info[:2]))
    return f"raymr {version('raymr')} ({digest.hexdigest()[:8]}) on Python {python}"


def socket_path(name: str) -> str:
    """Where the service of this name listens. It is the same whatever TMPDIR says."""
    if not re.fullmatch(r"[\w.-]{1,40}", name, re.ASCII):
        raise UsageError(f"A service's name has up to 40 letters, digits and ._-, not {name!r}.")
    return f"/tmp/raymr.{os.getuid()}/{name}.socket"


def is_private(folder: str) -> bool:
    """Whether no other user could have put a socket there, or can reach one."""
    try:
        info = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid() and not info.st_mode & 0o077


class Link:
    """Calls the methods of the service."""

    def __init__(self, send: Send, name: str) -> None:
        self._send, self.name = send, name

    @classmethod
    def by_socket(cls, name: str) -> "Link | None":
        """The link to this user's service on this machine, if it is there."""
        if not is_private(os.path.dirname(path := socket_path(name))):
            return None
        try:
            Client(path, "AF_UNIX").close()
        except OSError:
            return None
        return cls(partial(_over_socket, path), name)

    def call(self, method: str, *arguments: Any) -> Any:
        """The method's answer, or its error. A request's first line suits any version."""
        request = f"{method} {own_version()}\n".encode() + pickle.dumps(arguments)
        try:
            kind, _, body = self._send(request).partition(b"\n")
        except (OSError, EOFError):
            raise Gone(f"The service {self.name} has stopped.") from None
        if kind == b"version":
            raise UsageError(
                f"The service runs {body.decode()}, and this is {own_version()}. Restart it with "
                "`raymr serve --stop`, or do without it: service=none (--service none)."
            )
        answer = pickle.loads(body)
        if kind == b"error":
            raise answer
        return answer


def refuse_if_running(name: str) -> None:
    """One user has one service of a name on a machine, since its socket has that name."""
    if Link.by_socket(name) is not None:
        raise UsageError(f"The service {name} is running already. See raymr status.")


def answer(request: bytes, methods: Any) -> bytes:
    """What the service replies. A client of any version may stop it."""
    head, _, body = request.partition(b"\n")
    method, _, theirs = head.decode().partition(" ")
    if theirs != own_version() and method != "stop":
        return b"version\n" + own_version().encode()
    try:
        return b"ok\n" + pickle.dumps(getattr(methods, method)(*pickle.loads(body)))
    except Exception as error:
        return b"error\n" + pickle.dumps(error)


def _over_socket(path: str, request: bytes) -> bytes:
    with Client(path, "AF_UNIX") as connection:
        connection.send_bytes(request)
        return connection.recv_bytes()
