"""Texts under names, in the key-value store of the Ray that this process is on."""

import ray
from ray.experimental import internal_kv

from raymr.errors import JobError
from raymr.runners.ray import session

_NAMESPACE = "raymr.names"


def join(address: str | None) -> bool:
    """Joins the Ray that a job would, if one is running, and says whether. It starts none."""
    session.cluster_capacity(address)
    return bool(ray.is_initialized())


def put(name: str, text: str) -> None:
    """Stores a text, in place of any other of this name."""
    try:
        internal_kv._internal_kv_put(name, text.encode(), overwrite=True, namespace=_NAMESPACE)
    except ray.exceptions.RayError as error:
        raise JobError(f"Ray did not store the name {name}: {error}") from None


def get(name: str) -> str | None:
    """The text of this name, if there is one."""
    try:
        found = internal_kv._internal_kv_get(name, namespace=_NAMESPACE)
    except ray.exceptions.RayError as error:
        raise JobError(f"Ray did not look up the name {name}: {error}") from None
    return None if found is None else str(found, "utf-8")
