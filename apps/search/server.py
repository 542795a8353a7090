"""`raymr search serve`: listens, and keeps its address under a name in Ray."""

import argparse
import ipaddress
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Sequence

import uvicorn

import raymr

from . import indexing, routes, uploads
from .guard import Guard, Rules
from .protocol import TOKEN_VARIABLE, token_of

_SHORTEST_TOKEN = 16
_CHECK_NAME_EVERY = 2.0


def main(argv: Sequence[str]) -> int:
    """Serves an index until it is stopped."""
    arguments = _parser().parse_args(argv)
    name, token = arguments.name, token_of(arguments.token)
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise raymr.UsageError(f"--name has 1 to 64 letters, digits, ., - and _, not {name!r}.")
    if token and len(token) < _SHORTEST_TOKEN:
        raise raymr.UsageError(f"A token needs {_SHORTEST_TOKEN} characters or more.")
    with _listen(arguments.host, arguments.port, token is not None) as listener:
        indexing.add(index := os.path.abspath(arguments.index), [])
        host, port = listener.getsockname()[:2]
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        hosts = frozenset(map(str.lower, ["localhost", host, arguments.host, *arguments.hosts]))
        with uploads.folder_in(index) as waiting:
            app = Guard(routes.application(index, waiting, name), Rules(name, hosts, token))
            config = uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
            )
            _say(f"Serving {arguments.index} at {url}")
            threading.Thread(target=_keep_name, args=[name, url], daemon=True).start()
            uvicorn.Server(config).run([listener])
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "raymr search serve",
        description="Answers index and query requests over HTTP, and serves a search page.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--index", required=True, metavar="DIR", help="the index; made if there is none")
    add("--host", default="127.0.0.1", help="any but loopback needs a token (default: 127.0.0.1)")
    add("--port", type=int, default=8643, help="0 takes a free one (default: 8643)")
    add("--name", default="search", help="its name in Ray, for --server (default: search)")
    add("--token", help=f"what clients must show; {TOKEN_VARIABLE} keeps it out of `ps`")
    add(
        "--allow-host",
        dest="hosts",
        action="append",
        default=[],
        metavar="HOST",
        help="another host name by which clients reach it",
    )
    return parser


def _listen(host: str, port: int, has_token: bool) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise raymr.UsageError(f"--port is from 0 to 65535, not {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            raise raymr.UsageError(
                f"Other machines can reach {host}, so the server needs a token. "
                f"Set {TOKEN_VARIABLE}."
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise raymr.UsageError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Else an answer's body waits some 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _keep_name(name: str, url: str) -> None:
    """A service that restarts may bring a new Ray, which knows no names."""
    registered, said = False, ""
    while True:
        try:
            # A later server that took the name keeps it.
            if not (registered and raymr.lookup(name)):
                registered = raymr.register(name, url)
            news = f"Registered in Ray: clients can use --server {name}"
            if not registered:
                news = f"No Ray is running, so the server has no name yet. Use --server {url}"
        except raymr.Error as error:
            news = f"Cannot register the name {name}: {error}"
        if news != said:
            _say(said := news)
        time.sleep(_CHECK_NAME_EVERY)


def _say(news: str) -> None:
    print(news, file=sys.stderr, flush=True)
