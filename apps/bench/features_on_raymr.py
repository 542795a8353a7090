"""The features on raymr with its default settings, through Python or through the command line."""

import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from importlib import import_module
from typing import Any

import raymr
from raymr.cli.main import main

from . import feature_code as code
from .features import FEATURES, App, Copy, Feature, MapReduce, Totals
from .on_raymr import started

__all__ = ["JOBS", "jobs_with", "started"]


def secondary_sort() -> raymr.Job:
    return raymr.Job(key="user", value="amount", sort_values="ts", reducer=code.swing)


def join_reducer(sources: dict[str, Any]) -> raymr.Job:
    values = dict(zip(sources, ("name", "amount")))
    return raymr.Job(key="user", value=values, reducer=code.spending)


def chain() -> list[raymr.Job]:
    return [
        raymr.Job(key="url", reducer={"orders": raymr.Count()}),
        raymr.Job(key="orders", reducer={"urls": raymr.Count()}),
    ]


def declared(feature: str) -> raymr.Job:
    """The job that the table of features spells out."""
    job = FEATURES[feature].job
    if isinstance(job, Totals):
        totals = {"count": raymr.Count(), "amount": raymr.Sum("amount")}
        return raymr.Job(key=job.key, reducer=totals, partitions=job.partitions)
    if not isinstance(job, MapReduce):
        return raymr.Job()
    if job.combines:
        return raymr.Job(job.mapper, code.total, combiner=code.total)
    return raymr.Job(job.mapper, job.reducer or raymr.Sum())


def _app(feature: Feature) -> tuple[str, str, dict[str, Any]]:
    """The module, the name in it and the flags that give a feature's jobs."""
    job = feature.job
    if isinstance(job, MapReduce | Totals | Copy):
        return __name__, "declared", {"feature": feature.name}
    if isinstance(job, App):
        return f"raymr.apps.{job.name}", "job", dict(job.flags)
    return __name__, job.name, {}


def _reading(feature: Feature) -> dict[str, Any]:
    options: dict[str, Any] = {"columns": feature.columns} if feature.columns else {}
    if feature.reads == "csv" and isinstance(feature.job, Totals):
        options["types"] = {"amount": float}
    return options


def _source(feature: Feature, folder: str) -> Any:
    if feature.reads == "items":
        return raymr.from_items(code.numbers(folder))
    return getattr(raymr, f"read_{feature.reads}")(folder, **_reading(feature))


def through_python(feature: Feature, folders: list[str], output: str) -> None:
    sources = {folder: _source(feature, folder) for folder in folders}
    source = sources if len(folders) > 1 else sources[folders[0]]
    module, name, flags = _app(feature)
    job = getattr(import_module(module), name)
    if inspect.isfunction(job):
        given = inspect.signature(job).parameters.keys() & {"source", "sources"}
        job = job(**flags, **dict.fromkeys(given, source))
    # On a cluster, idle workers would leave while an answer is checked.
    run = partial(raymr.run, runner=feature.runner, linger=None)
    if isinstance(job, raymr.Result):
        with job:
            run(raymr.Job(), job, output)
    elif feature.writes == "driver":
        with run(job, source) as result:
            code.consume(result, output)
    else:
        run(job, source, output, output_format=feature.writes)


def through_cli(feature: Feature, folders: list[str], output: str) -> None:
    module, name, flags = _app(feature)
    reading = _reading(feature)
    if "columns" in reading:
        flags["columns"] = ",".join(reading["columns"])
    if "types" in reading:
        flags["types"] = ",".join(f"{n}={kind.__name__}" for n, kind in reading["types"].items())
    flags |= {"output-format": feature.writes, "runner": feature.runner, "linger": "none"}
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    with redirect_stderr(io.StringIO()) as said:
        failed = main(["run", f"{module}:{name}", *folders, "-o", output, *words])
    if failed:
        raise RuntimeError(" ".join(said.getvalue().split()))


def jobs_with(option: str) -> dict[str, Callable[[list[str], str], None]]:
    """The features through "python" or through the "cli"."""
    run = {"python": through_python, "cli": through_cli}[option]
    return {name: partial(run, feature) for name, feature in FEATURES.items()}


JOBS = jobs_with("python")
