"""The command lines of the `stream` workload, which are the same on every engine."""

import shlex
import sys
from pathlib import Path


def _python(script: str) -> str:
    # -I keeps out variables such as PYTHONUNBUFFERED, which Ray sets and the other engines do not.
    return shlex.join([sys.executable, "-I", "-X", "utf8", str(Path(__file__).with_name(script))])


MAPPER = _python("stream_mapper.py")
REDUCER = _python("stream_reducer.py")
