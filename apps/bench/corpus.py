"""What the search engines are given: the documents, and seeded queries made of their words."""

import json
import random
import re
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import raymr

from ..search import documents
from ..search.building import text_of
from .datasets import SEED
from .options import BadUsage

KINDS = ("common", "rare", "mixed")
QUERIES_OF_A_KIND = 60
_SAMPLED_DOCUMENTS = 300
_COMMON_WORDS = 100
# Tantivy drops words of 40 bytes or more.
_WORD = re.compile(r"(?<![a-z0-9])[a-z]{2,20}(?![a-z0-9])")


@dataclass(frozen=True)
class Corpus:
    """A document's number is its place in `files`."""

    folder: str
    files: list[str]
    """Those that are text, the ASCII ones first."""
    plain: int
    """How many are ASCII. The engines cut other text into words by different rules."""
    size: int
    queries: list[list[str]]
    """Of each of `KINDS` in turn."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: str) -> "Corpus":
        return cls(**json.loads(Path(path).read_text()))


def survey(folder: Path) -> Corpus:
    """Reads every document, which also leaves them in the page cache for the first engine."""
    plain: list[str] = []
    others: list[str] = []
    size = 0
    try:
        found, _ = documents.find([str(folder)])
    except raymr.Error as error:
        raise BadUsage(f"--search takes a folder of documents: {error}") from None
    for document in found:
        data = Path(document.path).read_bytes()
        try:
            text_of(data, "utf-8")
        except ValueError:
            continue
        (plain if data.isascii() else others).append(document.path)
        size += len(data)
    files = plain + others
    return Corpus(str(folder), files, len(plain), size, _queries(files, folder))


def read(file: str) -> str:
    """A document's text, with its line endings as they are."""
    return Path(file).read_bytes().decode()


def _queries(files: list[str], folder: Path) -> list[list[str]]:
    chance = random.Random(SEED)
    spread = Counter[str]()
    for file in chance.sample(files, min(len(files), _SAMPLED_DOCUMENTS)):
        spread.update(set(_WORD.findall(read(file).lower())))
    if not spread:
        raise BadUsage(f"--search takes UTF-8 documents with ASCII words, and {folder} has none.")
    words = sorted(spread, key=lambda word: (-spread[word], word))
    common, rare = words[:_COMMON_WORDS], words[len(words) // 2 :]
    pools = {"common": [common] * 3, "rare": [rare] * 3, "mixed": [common, rare, words]}
    return [
        list(dict.fromkeys(map(chance.choice, pools[kind][: _length(kind, number)])))
        for number in range(QUERIES_OF_A_KIND)
        for kind in KINDS
    ]


def _length(kind: str, number: int) -> int:
    return 2 + number % 2 if kind == "mixed" else 1 + number % 3
