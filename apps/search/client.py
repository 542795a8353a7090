"""Talks to `raymr search serve`, by its URL or by its name in Ray."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import raymr

from . import protocol
from .protocol import LARGEST_DOCUMENT

if TYPE_CHECKING:
    from .documents import Document
    from .indexing import Changes

_BATCH = 32 << 20
_CONNECT_SECONDS, _QUERY_SECONDS, _CHANGE_SECONDS = 10, 60, 3600
_SCHEMES: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
_ERRORS = {422: raymr.InputError, 500: raymr.JobError, 503: raymr.JobError}


class Client:
    """It connects directly, whatever the proxy variables say, and follows no redirect.

    A request that gets no answer is sent again for `patience` seconds.
    """

    def __init__(self, server: str, token: str | None = None, patience: float = 3.0) -> None:
        self._name = None if ":" in server else server
        self._url = self._look_up() or server
        if self._name and self._url == server:
            raise raymr.UsageError(
                f"No search server is registered as {server}, or no Ray is running. Start one "
                f"with `raymr search serve --name {server}`, or give its URL."
            )
        self._patience = patience
        self._headers = {protocol.NAME_HEADER: self._name} if self._name else {}
        if token := protocol.token_of(token):
            self._headers["Authorization"] = f"Bearer {token}"

    def add(self, documents: Sequence["Document"], encoding: str = "utf-8") -> "Changes":
        """Uploads documents, in as many requests as they need. Each request lands whole."""
        from .indexing import Changes

        total, path = Changes(), f"/api/add?{urlencode({'encoding': encoding})}"
        # A wrong token or address shows before anything is sent.
        self._call("/api/index")
        for body in _uploads(documents, total.left_out):
            changes = self._call(path, body, protocol.DOCUMENTS)
            total.added += changes["added"]
            total.replaced += changes["replaced"]
            total.unchanged += changes["unchanged"]
            total.left_out |= changes["left_out"]
        return total

    def remove(self, names: Sequence[str]) -> int:
        """Removes all of these documents, or none."""
        body = json.dumps({"names": list(names)}).encode()
        # Sent twice, it would report as unknown what it had removed.
        return int(self._call("/api/remove", body, protocol.JSON, repeats=False)["removed"])

    def search(
        self, words: Sequence[str], rank: str = "count", needs_all: bool = False, top: int = 10
    ) -> list[dict[str, Any]]:
        """The best documents for some words."""
        asked = {"q": " ".join(words), "rank": rank, "all": int(needs_all), "top": top}
        return list(self._call(f"/api/search?{urlencode(asked, errors='replace')}"))

    def _look_up(self) -> str | None:
        return raymr.lookup(self._name) if self._name else None

    def _call(
        self, path: str, body: bytes | None = None, kind: str = "", repeats: bool = True
    ) -> Any:
        headers = self._headers | ({"Content-Type": kind} if kind else {})
        deadline, pause = None, 0.05
        while True:
            sent = False
            try:
                with closing(self._connect()) as connection:
                    connection.sock.settimeout(_CHANGE_SECONDS if body else _QUERY_SECONDS)
                    sent = True
                    connection.request("POST" if body else "GET", path, body, headers)
                    return self._answer(connection)
            except (OSError, HTTPException) as error:
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline or (sent and not repeats):
                    raise self._no_answer(error, sent and body is not None) from None
            time.sleep(pause := min(2 * pause, 0.5))
            self._url = self._look_up() or self._url

    def _connect(self) -> HTTPConnection:
        try:
            url = urlsplit(self._url)
            kind = _SCHEMES[url.scheme]
            if not url.hostname or url.path.strip("/") or "@" in url.netloc:
                raise ValueError
            connection = kind(url.hostname, url.port or kind.default_port, timeout=_CONNECT_SECONDS)
        except (KeyError, ValueError, HTTPException):
            raise raymr.UsageError(
                "A server is a name, or a URL such as http://127.0.0.1:8643 with no user or path."
            ) from None
        connection.connect()
        return connection

    def _answer(self, connection: HTTPConnection) -> Any:
        response = connection.getresponse()
        if response.getheader(protocol.VERSION_HEADER) != protocol.VERSION:
            stale = f"The name {self._name} is stale. " if self._name else ""
            raise raymr.UsageError(f"{stale}{self._url} is not a search server of this version.")
        data = response.read()
        if response.getheader("Content-Type") != protocol.JSON:
            raise raymr.JobError(f"{self._url} failed with status {response.status}. See its log.")
        if response.status != 200:
            raise _ERRORS.get(response.status, raymr.UsageError)(json.loads(data)["error"])
        return json.loads(data)

    def _no_answer(self, error: Exception, may_have_landed: bool) -> raymr.Error:
        reason = getattr(error, "strerror", None) or error
        if may_have_landed:
            return raymr.JobError(
                f"The server at {self._url} broke off: {reason}. The change may have been made. "
                "Repeating it does no harm."
            )
        stale = f"The name {self._name} is stale. " if self._name else ""
        return raymr.JobError(
            f"{stale}No server answers at {self._url}: {reason}. Start it: raymr search serve."
        )


def _uploads(documents: Sequence["Document"], left_out: dict[str, str]) -> Iterator[bytes]:
    """The bodies of requests. Each is held whole, so that it is the same when sent again."""
    entries: list[bytes] = []
    size = 0
    for document in documents:
        try:
            with open(document.path, "rb") as file:
                fits = document.size <= LARGEST_DOCUMENT
                data = file.read() if fits else b""
        except OSError as error:
            left_out[document.name] = str(error.strerror)
            continue
        if not fits or len(data) > LARGEST_DOCUMENT:
            left_out[document.name] = f"it is over the upload limit of {LARGEST_DOCUMENT >> 20} MiB"
            continue
        entry = json.dumps({"name": document.name, "size": len(data)}).encode() + b"\n" + data
        if entries and (size + len(entry) > _BATCH or len(entries) == protocol.MOST_DOCUMENTS):
            yield b"".join(entries)
            entries, size = [], 0
        entries.append(entry)
        size += len(entry)
    if entries:
        yield b"".join(entries)
