"""`raymr serve`, `raymr status` and `raymr cancel`."""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from raymr import settings
from raymr.cli.parser import Parser
from raymr.errors import JobError, UsageError
from raymr.runners.ray import session
from raymr.service import client
from raymr.service.link import Gone, Link, refuse_if_running, socket_path
from raymr.service.messages import Hello

_STOP_SECONDS = 20
_READY = "The service"


def serve(argv: Sequence[str]) -> int:
    """Runs the service until it is stopped."""
    parser = _parser(
        "serve", "Keeps warm workers on Ray, which jobs then share.", "workers", "linger"
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="where the page listens (default: 127.0.0.1)")
    add("--port", type=int, default=8642, help="of the page; 0 takes a free one (default: 8642)")
    add("--no-page", action="store_true", help="serve no page")
    add("--detach", action="store_true", help="return once it is up, and leave it running")
    add("--stop", action="store_true", help="stop the service; its running jobs can be resumed")
    given, arguments = _parse(parser, argv)
    if arguments.stop:
        _stop(client.require(given))
        return 0
    if arguments.detach:
        return _detach([word for word in argv if word != "--detach"])
    link, hello = _start(given, arguments)
    try:
        page = f" Its page is {hello.page}" if hello.page else ""
        print(f"{_READY} {hello.name} is up.{page}", file=sys.stderr, flush=True)
        with suppress(psutil.NoSuchProcess):
            psutil.Process(hello.pid).wait()
        # A service that is told to stop removes its socket first.
        if os.path.exists(socket_path(hello.name)) and Link.by_socket(hello.name) is None:
            raise JobError(f"The service {hello.name} has died. Its jobs can be resumed.")
    except KeyboardInterrupt:
        with suppress(Gone, psutil.NoSuchProcess):
            link.call("stop")
            psutil.wait_procs([psutil.Process(hello.pid)], 5)
    return 0


def status(argv: Sequence[str]) -> int:
    """Prints what the service or one of its jobs is doing."""
    from raymr.status import report, text

    parser = _parser("status", "Shows the service's jobs and workers, or one job.")
    parser.add_argument("job", metavar="JOB", nargs="?", help="a job's id, or its start")
    parser.add_argument("--json", action="store_true", help="print the page's data as JSON")
    parser.add_argument("--report", dest="file", metavar="FILE", help="save the job's page")
    given, arguments = _parse(parser, argv)
    if arguments.file and not arguments.job:
        raise UsageError("--report saves the page of one job. Name the job.")
    link = client.require(given)
    found = link.call("job", arguments.job) if arguments.job else link.call("status")
    if arguments.file:
        report.save(arguments.file, found)
    show = text.of_job if arguments.job else text.of_service
    print(json.dumps(found, indent=1) if arguments.json else show(found))
    return 0


def cancel(argv: Sequence[str]) -> int:
    """Cancels jobs of the service."""
    parser = _parser("cancel", "Cancels jobs of the service, and removes their files.")
    parser.add_argument("jobs", metavar="JOB", nargs="+", help="a job's id, or its start")
    given, arguments = _parse(parser, argv)
    link = client.require(given)
    states = {job: link.call("cancel", job) for job in arguments.jobs}
    for job, state in states.items():
        if state in ("done", "failed"):
            raise JobError(f"The job {job} had ended already: it is {state}.")
    return 0


def _parser(command: str, description: str, *more: str) -> Parser:
    parser = Parser(prog=f"raymr {command}", description=description)
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    for name in ("service", "address", *more):
        meaning = settings.DECLARED[name].metadata["meaning"]
        parser.add_argument(settings.flag_of(name), default=argparse.SUPPRESS, help=meaning)
    return parser


def _parse(parser: Parser, argv: Sequence[str]) -> tuple[settings.Settings, Any]:
    arguments = parser.parse_args(argv)
    return settings.resolve(settings.from_flags(vars(arguments))), arguments


def _start(given: settings.Settings, arguments: Any) -> tuple[Link, Hello]:
    from raymr.service.actor import Options, ServiceActor

    if given.service == "none":
        raise UsageError("A service cannot be called none.")
    refuse_if_running(given.service)
    port = None if arguments.no_page else arguments.port

    def options(private: bool) -> Options:
        linger = given.linger or math.inf
        return Options(given.service, private, given.workers, linger, arguments.host, port)

    link = Link(
        session.host_service(given.address, ServiceActor, given.service, options), given.service
    )
    try:
        return link, link.call("open")
    except BaseException:
        with suppress(Gone):
            link.call("stop")
        raise


def _detach(argv: Sequence[str]) -> int:
    """A Ray that raymr starts ends with the process that started it, so one stays behind."""
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "raymr", "serve", *argv],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        text=True,
    )
    assert child.stderr is not None
    for line in child.stderr:
        print(line, end="", file=sys.stderr)
        if line.startswith(_READY):
            return 0
    return child.wait()


def _stop(link: Link) -> None:
    """Returns once the service is gone and, if it had a Ray of its own, that too."""
    pid, private = link.call("stop")
    with suppress(psutil.Error):
        family = [process := psutil.Process(pid)]
        if private:
            *_, keeper = process.parents()[:2]
            family = [keeper, *keeper.children(recursive=True)]
        deadline = time.monotonic() + _STOP_SECONDS
        while any(map(_is_alive, family)) and time.monotonic() < deadline:
            time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
