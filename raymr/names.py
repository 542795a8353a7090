"""What an application needs to find the service, and to be found by a name in Ray."""

import re
from typing import Any

from raymr.errors import UsageError, describe, show
from raymr.service import client
from raymr.service.link import Gone
from raymr.settings import resolve

_LONGEST_TEXT = 4096


def has_service(**settings: Any) -> bool:
    """Whether the service that these settings choose is up. It starts no Ray."""
    try:
        return client.reach(resolve(settings)) is not None
    except Gone:
        return False


def register(name: str, text: str, **settings: Any) -> bool:
    """Stores a text, such as an address, under a name for as long as Ray runs.

    Returns False if there is no Ray to store it in. It starts none.
    """
    _check(name)
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT or not text.isprintable():
        raise UsageError(
            f"A name stands for up to {_LONGEST_TEXT:,} printable characters, not {describe(text)}."
        )
    given = resolve(settings)
    if (link := client.reach(given)) is not None:
        link.call("register", name, text)
        return True
    from raymr.runners.ray import registry

    if joined := registry.join(given.address):
        registry.put(name, text)
    return joined


def lookup(name: str, **settings: Any) -> str | None:
    """The text last registered under a name. None if there is none, or no Ray."""
    _check(name)
    given = resolve(settings)
    if (link := client.reach(given)) is not None:
        found: str | None = link.call("lookup", name)
        return found
    from raymr.runners.ray import registry

    return registry.get(name) if registry.join(given.address) else None


def _check(name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII)):
        raise UsageError(f"A name has 1 to 64 letters, digits, ., - and _, not {show(name)}.")
