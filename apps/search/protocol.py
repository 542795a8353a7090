"""What the server and its clients agree on: the form of requests, and their limits."""

import os
from typing import Annotated

import msgspec

import raymr

DOCUMENTS = "application/x-raymr-documents"
"""The type of an upload: for each document, a `Head` as one line of JSON, then its bytes."""
JSON = "application/json"
VERSION_HEADER, VERSION = "Raymr-Search", "1"
NAME_HEADER = "Raymr-Name"
"""The name by which a client found the server, which another may have taken the port from."""
TOKEN_VARIABLE = "RAYMR_SEARCH_TOKEN"

LARGEST_DOCUMENT = 64 << 20
LARGEST_UPLOAD = 128 << 20
LARGEST_REMOVAL = 8 << 20
MOST_DOCUMENTS = 2000
LONGEST_NAME = 4096
MOST_HITS = 1000

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_NAME, pattern=r"\A[^\x00]*\Z")]


class Head(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What comes before a document's bytes. The name is only a label, never a path."""

    name: Name
    size: Annotated[int, msgspec.Meta(ge=0)]


class Removal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The body of a request to remove documents."""

    names: list[Name]


class Refused(Exception):
    """A request that the server will not carry out."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def token_of(given: str | None) -> str | None:
    """The token that was given, or else the environment's."""
    token = given or os.environ.get(TOKEN_VARIABLE) or None
    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise raymr.UsageError("A token is printable ASCII with no spaces.")
    return token
