"""One of the user's apps with its input, as it is sent to an engine's process."""

import argparse
import inspect
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import raymr
from raymr.cli import apps, inputs


class Refused(Exception):
    """The job has a part that Ray Data cannot express."""


@dataclass(frozen=True)
class Request:
    app: str
    flags: dict[str, Any]
    arguments: argparse.Namespace
    """The inputs, and the flags that say how they are read."""
    folders: tuple[str, ...]
    """Where the modules of all the run's apps are."""

    def encoded(self) -> str:
        return pickle.dumps(self).hex()

    def source(self, **changes: Any) -> Any:
        arguments = argparse.Namespace(**vars(self.arguments) | changes)
        return inputs.source(arguments.inputs, arguments)

    def jobs(self) -> list[raymr.Job]:
        made = apps.load(self.app)
        if inspect.isfunction(made):
            parameters = inspect.signature(made).parameters
            if apps.SOURCES in parameters:
                raise Refused("a join of named sources")
            if apps.SOURCE in parameters:
                raise Refused("an app that takes the source and runs its jobs itself")
            made = made(**self.flags)
            if not apps.is_chain(made):
                raise raymr.UsageError(f"{self.app} must return a Job or a list of Jobs.")
        return [made] if isinstance(made, raymr.Job) else list(made)


class Prepared(dict[str, Callable[[list[str], str], float]]):
    """An engine's `JOBS`: each encoded request is prepared once, outside the time."""

    def __init__(self, prepare: Callable[[Request], Callable[[list[str], str], float]]) -> None:
        self._prepare = prepare

    def __missing__(self, encoded: str) -> Callable[[list[str], str], float]:
        self[encoded] = self._prepare(pickle.loads(bytes.fromhex(encoded)))
        return self[encoded]
