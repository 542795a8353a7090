"""The server's routes: the page, queries and changes."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import raymr

from . import indexing, protocol, querying, uploads
from .protocol import Refused
from .snapshot import Snapshot

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.svg": ("page.svg", "image/svg+xml"),
}
_QUERIES_AT_ONCE = 4
_STATUSES: dict[type[Exception], int] = {
    raymr.UsageError: 400,
    msgspec.DecodeError: 400,
    UnicodeError: 400,
    ClientDisconnect: 400,
    raymr.InputError: 422,
    raymr.Error: 503,
    OSError: 500,
}


class _Question(msgspec.Struct, frozen=True):
    q: str
    rank: str = "count"
    all: bool = False
    top: int = 10


def application(index: str, waiting: str, name: str) -> Starlette:
    """Serves one index. Uploads go below the folder `waiting`."""
    api = _Api(index, waiting, name)
    routes = [
        *(_file(path, *source) for path, source in _PAGE.items()),
        Route("/api/index", api.describe),
        Route("/api/search", api.search),
        Route("/api/add", api.add, methods=["POST"]),
        Route("/api/remove", api.remove, methods=["POST"]),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys([Refused, *_STATUSES], _failure)
    )


class _Api:
    def __init__(self, index: str, waiting: str, name: str) -> None:
        self._index, self._waiting, self._name = index, waiting, name
        # Changes queue for a thread of their own, so that they never hold up a query.
        self._changes = ThreadPoolExecutor(1, "change")
        self._queries = ThreadPoolExecutor(_QUERIES_AT_ONCE, "query")

    async def describe(self, request: Request) -> Response:
        index = await asyncio.wrap_future(self._queries.submit(Snapshot.of, self._index))
        return JSONResponse({"name": self._name, "documents": index.documents})

    async def search(self, request: Request) -> Response:
        asked = msgspec.convert(dict(request.query_params), _Question, strict=False)
        if asked.top > protocol.MOST_HITS:
            raise Refused(400, f"A server gives up to {protocol.MOST_HITS:,} documents a query.")
        hits = self._queries.submit(
            querying.search, self._index, [asked.q], asked.rank, asked.all, asked.top
        )
        return JSONResponse(await asyncio.wrap_future(hits))

    async def add(self, request: Request) -> Response:
        encoding = request.query_params.get("encoding", "utf-8")
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise Refused(400, f"{encoding!r} is not an encoding of text.") from None
        chunks = _body(request, protocol.DOCUMENTS, protocol.LARGEST_UPLOAD)
        with tempfile.TemporaryDirectory(dir=self._waiting) as folder:
            documents = await uploads.receive(chunks, folder)
            changes = await self._change(partial(indexing.add, self._index, documents, encoding))
        return JSONResponse(asdict(changes))

    async def remove(self, request: Request) -> Response:
        chunks = _body(request, protocol.JSON, protocol.LARGEST_REMOVAL)
        asked = msgspec.json.decode(b"".join([c async for c in chunks]), type=protocol.Removal)
        removed = await self._change(partial(indexing.remove, self._index, asked.names))
        return JSONResponse({"removed": removed})

    async def _change(self, change: partial[Any]) -> Any:
        done = self._changes.submit(lambda: change(runner=_runner(), progress=False))
        return await asyncio.wrap_future(done)


def _runner() -> Literal["ray", "inline"]:
    return "ray" if raymr.has_service() else "inline"


async def _body(request: Request, kind: str, limit: int) -> AsyncIterator[bytes]:
    # A browser sends these types to another site only with that site's consent.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != kind:
        raise Refused(415, f"The Content-Type must be {kind}.")
    too_large = Refused(413, f"The request is over the limit of {limit >> 20} MiB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        yield chunk


def _file(path: str, name: str, kind: str) -> Route:
    content = Path(os.path.dirname(__file__), name).read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, media_type=kind)

    return Route(path, send)


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return JSONResponse({"error": str(error)}, error.status)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"error": str(error)}, status)
