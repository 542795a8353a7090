"""Serves the page."""

from collections.abc import Callable
from typing import Any

from raymr.status.history import History


def serve(
    host: str,
    port: int,
    histories: Callable[[], list[History]],
    about: Callable[[], dict[str, Any]],
) -> str:
    """Serves the page from a thread, and returns its URL."""
    raise NotImplementedError
