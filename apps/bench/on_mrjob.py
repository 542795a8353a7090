"""The workloads on mrjob's local runner, with a task for each CPU at a time."""

from contextlib import nullcontext

from mrjob.job import MRJob

from .engines import cpus
from .scripts import MAPPER, REDUCER

started = nullcontext


class WordCount(MRJob):  # type: ignore[misc]
    def mapper_cmd(self) -> str:
        return MAPPER

    def reducer_cmd(self) -> str:
        return REDUCER


def stream(files: list[str], output: str) -> None:
    # The steps are commands, so no task needs a copy of mrjob.
    flags = ["--runner", "local", "--no-conf", "--no-bootstrap-mrjob", "--num-cores", str(cpus())]
    with WordCount([*flags, "--output-dir", output, *files]).make_runner() as runner:
        runner.run()


JOBS = {"stream": stream}
