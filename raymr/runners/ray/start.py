"""Joins the Ray that is there, or starts one that listens on loopback and calls nobody."""

import logging
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, services
from ray._raylet import AuthenticationTokenLoader

from raymr.errors import UsageError
from raymr.runners import capacity
from raymr.runners.scratch import Scratch

_LONGEST_TEMP_ROOT = 20
"""Ray's socket paths, under the temp folder, must fit in about 100 bytes."""
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}


def connect(address: str | None) -> Scratch | None:
    """Initialises Ray. If that starts one, returns the folder of its files.

    A Ray dies with the thread that started it, so call this on a thread that stays.
    """
    try:
        found = "://" in (address or "") or services.canonicalize_bootstrap_address(address)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            if not found:
                return _start()
            if "://" in (address or os.environ.get("RAY_ADDRESS", "")):
                raise ValueError("Ray Client addresses do not work. Run on a node of the cluster")
            ray.init(address, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        where = f"Ray at {address}" if address else "the Ray that is running here"
        raise UsageError(
            f'Cannot join {where}: {reason}. address="local" starts a new one.'
        ) from None
    return None


def _start() -> Scratch:
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    folder = Scratch.create(
        root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp", secrets.token_hex(4)
    )
    with ExitStack() as stack:
        stack.enter_context(_variables(_ENVIRONMENT | _token(folder.path) | _same_hashes()))
        # These are read when Ray is imported, which the user may have done already.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
        )
        # The API server asks the cloud metadata addresses which cloud this is, whatever the
        # settings. The autoscaler's monitor has nothing to do here. Ray has no option for either.
        for name in ("start_api_server", "start_monitor"):
            stack.enter_context(mock.patch.object(node.Node, name, _nothing))
        ray.init(
            "local",
            num_cpus=capacity.cpus(),
            include_dashboard=False,
            _temp_dir=folder.path,
            **_QUIET,
        )
    return folder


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


def _nothing(*_: Any, **__: Any) -> None:
    pass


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


def disconnect(folder: Scratch | None) -> None:
    """Undoes `connect`."""
    ray.shutdown()
    if folder is not None:
        AuthenticationTokenLoader.instance().reset_cache()
        folder.close()
