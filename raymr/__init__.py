"""MapReduce for Python, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raymr.aggregates import Collect, Count, CountDistinct, Max, Mean, Min, Sum, Top
from raymr.errors import Cancelled, Error, InputError, JobError, UsageError
from raymr.job import Job, batched
from raymr.task_context import Context, context

if TYPE_CHECKING:
    from raymr.broadcasting import Broadcast, broadcast
    from raymr.formats.source import Source
    from raymr.names import has_service, lookup, register
    from raymr.readers import (
        from_arrow,
        from_items,
        read_csv,
        read_files,
        read_jsonl,
        read_parquet,
        read_text,
    )
    from raymr.result import Result, read_result
    from raymr.running import Handle, run, submit
    from raymr.streaming.command import command

__all__ = [
    "Broadcast",
    "Cancelled",
    "Collect",
    "Context",
    "Count",
    "CountDistinct",
    "Error",
    "Handle",
    "InputError",
    "Job",
    "JobError",
    "Max",
    "Mean",
    "Min",
    "Result",
    "Source",
    "Sum",
    "Top",
    "UsageError",
    "batched",
    "broadcast",
    "command",
    "context",
    "from_arrow",
    "from_items",
    "has_service",
    "lookup",
    "read_csv",
    "read_files",
    "read_jsonl",
    "read_parquet",
    "read_result",
    "read_text",
    "register",
    "run",
    "submit",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # These load Arrow, which the coordinator and `raymr --help` have no use for.
        if name in __all__:
            for module in (
                "broadcasting",
                "formats.source",
                "readers",
                "result",
                "running",
                "streaming.command",
                "names",
            ):
                if (found := vars(import_module(f"raymr.{module}")).get(name)) is not None:
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'raymr' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
