"""The workloads as pipelines of the system's own tools."""

import os
import subprocess
from contextlib import nullcontext

from .scripts import MAPPER, REDUCER

started = nullcontext

# The echo keeps a last line that has no ending apart from the next file's first.
_CAT = 'for file; do cat "$file" && echo || exit; done'


def stream(files: list[str], output: str) -> None:
    os.mkdir(output)
    pipeline = f"{_CAT} | {MAPPER} | LC_ALL=C sort | {REDUCER}"
    with open(os.path.join(output, "part-00000"), "wb") as part:
        words = ["bash", "-o", "pipefail", "-c", pipeline, "bash", *files]
        ended = subprocess.run(words, stdout=part, stderr=subprocess.PIPE, errors="replace")
    if ended.returncode:
        said = ended.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"the pipeline exited with code {ended.returncode}: {said}")


JOBS = {"stream": stream}
