"""Joins the Ray that is there, or starts one that listens on loopback and calls nobody."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, services, worker
from ray._raylet import AuthenticationTokenLoader

from raymr.errors import UsageError
from raymr.runners import capacity
from raymr.runners.ray import reaper
from raymr.runners.scratch import Scratch

_LONGEST_TEMP_ROOT = 20
"""Ray's socket paths, under the temp folder, must fit in about 100 bytes."""
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}


def _nothing(*_: Any, **__: Any) -> None:
    pass


# Ray has no option for any of these. The tests of safety show when a new Ray changes them.
_PATCHES = [
    # Ray reads these two when it is imported, which the user may have done already.
    (ray_constants, "ENABLE_RAY_CLUSTER", False),
    (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    # The API server asks the cloud metadata addresses which cloud this is, whatever the settings.
    (node.Node, "start_api_server", _nothing),
    # The autoscaler's monitor has nothing to do on one machine, and slows the start.
    (node.Node, "start_monitor", _nothing),
]


class OwnRay:
    """A Ray that this process starts. It dies with the thread that does, so use one that stays."""

    def __init__(self) -> None:
        root = os.path.realpath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
        root = root if len(root) <= _LONGEST_TEMP_ROOT else os.path.realpath("/tmp")
        # Ray Data reads this later, in the driver, and would poll a port of its own accord.
        os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
        self._folder = Scratch.create(root, secrets.token_hex(4))
        self._reaper = subprocess.Popen(
            [sys.executable, "-P", reaper.__file__, str(os.getpid()), self._folder.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with ExitStack() as stack:
            stack.enter_context(
                _variables(_ENVIRONMENT | _token(self._folder.path) | _same_hashes())
            )
            for owner, name, value in _PATCHES:
                stack.enter_context(mock.patch.object(owner, name, value))
            # Ray opens its temp folder to all users, so that lies inside the private one.
            temp = os.path.join(self._folder.path, "r")
            _init("local", num_cpus=capacity.cpus(), include_dashboard=False, _temp_dir=temp)

    def clear(self) -> None:
        """Removes what is left once Ray has been shut down."""
        AuthenticationTokenLoader.instance().reset_cache()
        self._folder.close()
        self._reaper.kill()
        self._reaper.wait()


def find(address: str | None) -> str | None:
    """The Ray that Ray's own rules would join, or None if a new one is called for."""
    with _joining(address):
        if "://" in (address or os.environ.get("RAY_ADDRESS", "")):
            raise ValueError("Ray Client addresses do not work, so run on a node of the cluster")
        found: str | None = services.canonicalize_bootstrap_address(address)
    return found


def connect(address: str | None) -> OwnRay | None:
    """Initialises Ray: joins the one that Ray's own rules find, or else starts one."""
    with _joining(address):
        if (found := find(address)) is None:
            return OwnRay()
        _init(found)
    return None


@contextmanager
def _joining(address: str | None) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        where = f"Ray at {address}" if address else "the Ray that is running here"
        raise UsageError(
            f'Cannot join {where}: {reason}. address="local" starts a new one.'
        ) from None


def _init(address: str, **options: Any) -> None:
    # Ray prints a paragraph to stdout for each worker that dies. The job's status counts them.
    with mock.patch.object(worker, "listen_error_messages", _nothing):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


def _token(folder: str) -> dict[str, str]:
    """A token for this Ray alone, unless the user has one. Ray would write one into HOME."""
    if AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True):
        return {}
    path = os.path.join(folder, "token")
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(secrets.token_hex(32))
    AuthenticationTokenLoader.instance().reset_cache()
    return {"RAY_AUTH_TOKEN_PATH": path}


def _same_hashes() -> dict[str, str]:
    """One seed for all workers, so that user code which calls hash() or walks a set agrees."""
    return {} if "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": "0"}


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
