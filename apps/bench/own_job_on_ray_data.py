"""The user's own job on Ray Data: reads the input, applies the steps and writes Parquet."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
from pyarrow import csv
from ray.data.context import ShuffleStrategy

import raymr
from raymr.cli import apps

from . import on_ray_data
from .engines import cpus
from .own_job_forms import FORM_FILE, Form
from .own_job_request import Prepared, Refused, Request
from .own_job_steps import Link, apply

_SAMPLES = (200, 20_000)
_ray = ExitStack()


@contextmanager
def started() -> Iterator[None]:
    # Ray starts with the first request, which says where its workers find the user's modules.
    with _ray:
        yield


def _prepare(request: Request) -> Callable[[list[str], str], float]:
    if not ray.is_initialized():
        paths = [*request.folders, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        _ray.enter_context(on_ray_data.started())
    jobs = request.jobs()
    if module := sys.modules.get(apps._FILE_MODULE):
        ray.cloudpickle.register_pickle_by_value(module)
    first = _sample(request, [raymr.Job()])
    links, given = [], Form.of(first)
    for index, job in enumerate(jobs):
        mapped = Form.of(_sample(request, [*jobs[:index], raymr.Job(job.mapper)]))
        made = Form.of(_sample(request, jobs[: index + 1])) if job.reducer else mapped
        links.append(Link(job, given, mapped, made))
        given = made

    def run(files: list[str], output: str) -> float:
        _configure(links, ordered=request.arguments.limit is not None)
        paths, start = _paths(files), time.perf_counter()
        data = _read(request.arguments, paths, first, links[0])
        for link in links:
            data = apply(link, data)
        data.write_parquet(output)
        seconds = time.perf_counter() - start
        Path(output).mkdir(exist_ok=True)
        Path(output, FORM_FILE).write_text(json.dumps(asdict(given)))
        return seconds

    return run


def _sample(request: Request, jobs: list[raymr.Job]) -> list[Any]:
    """Some records of a chain. They show what a person would know when writing it for Ray Data."""
    most = request.arguments.limit
    for limit in (*(size for size in _SAMPLES if most is None or size < most), most):
        with raymr.run(jobs, request.source(limit=limit), runner="inline") as result:
            if records := result.head(_SAMPLES[0]):
                return records
    raise Refused("a step that gives no records")


def _configure(links: list[Link], ordered: bool) -> None:
    context = ray.data.DataContext.get_current()
    # The older shuffle sorts faster than the default one, though it aggregates far slower.
    only_sorts = all(link.job.sort and not link.aggregates for link in links if link.job.shuffles)
    context.shuffle_strategy = (
        ShuffleStrategy.SORT_SHUFFLE_PULL_BASED if only_sorts else ShuffleStrategy.SHUFFLE_V2
    )
    context.execution_options.preserve_order = ordered or any(link.job.sort for link in links)
    context.default_hash_shuffle_parallelism = cpus()


def _paths(files: list[str]) -> str | list[str]:
    """The folder where it says the same, since Ray Data lists one faster than it checks a list."""
    root = Path(os.path.commonpath(files))
    same = root.is_file() or set(map(str, root.iterdir())) == set(files)
    return str(root) if same else files


def _read(flags: Any, paths: str | list[str], first: list[Any], link: Link) -> Any:
    encoding = flags.encoding or "utf-8"
    if flags.input_format == "text":
        data = ray.data.read_text(paths, encoding=encoding, drop_empty_lines=False)
    elif flags.input_format == "files":
        data = ray.data.read_binary_files(paths, include_paths=True).map(
            lambda row: {"key": row["path"], "value": row["bytes"].decode(encoding)}
        )
    elif flags.input_format == "csv":
        data = ray.data.read_csv(paths, file_extensions=None, **_csv(flags, first, link))
    elif flags.input_format == "jsonl":
        data = ray.data.read_json(paths, file_extensions=None)
    else:
        data = ray.data.read_parquet(paths, file_extensions=None)
    data = data.select_columns(flags.columns) if flags.columns else data
    return data if flags.limit is None else data.limit(flags.limit)


def _csv(flags: Any, first: list[Any], link: Link) -> dict[str, Any]:
    """raymr gives cells as text unless a type is named, but adds up text as numbers."""
    summed = {
        each.column or (link.values or [""])[0]
        for each in (link.aggregates if link.job.mapper is None else {}).values()
        if isinstance(each, raymr.Sum | raymr.Mean)
    }
    schema = link.given.table(first).schema
    types = {f.name: f.type for f in schema if f.name not in summed and f.type != pa.null()}
    return {
        "read_options": csv.ReadOptions(
            encoding=flags.encoding or "utf8", skip_rows=flags.skip_rows, column_names=flags.names
        ),
        "parse_options": csv.ParseOptions(
            delimiter=flags.delimiter or ("\t" if ".tsv" in flags.inputs[0] else ","),
            quote_char='"' if flags.quote is None else flags.quote or False,
        ),
        "convert_options": csv.ConvertOptions(column_types=types, decimal_point=flags.decimal),
    }


JOBS = Prepared(_prepare)
