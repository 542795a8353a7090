"""The inputs: seeded data at any scale, kept in a cache folder, or the user's own files."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

# Part of each cached folder's name: raise it when a generator changes.
VERSION = 1
SEED = 2004
FILES = 8
ROW_GROUP = 125_000

WORDS = 38_000_000
VOCABULARY = 700_000
WORDS_PER_LINE = 5
DOCUMENT_BYTES = 6_000
# As many files and bytes as the Linux documentation has.
PAGES_SHARE, PAGE_BYTES = 0.155, 3_000
TINY_WORDS = 13_400
RECORDS = 10_000_000
LINEITEMS = 18_000_000
PARTS = 600_000


def generated(dataset: str, scale: float, cache: Path) -> list[Path]:
    """The dataset's files, which are written only if the cache lacks them."""
    folder = cache / f"{dataset}-x{scale:g}-v{VERSION}"
    if not folder.exists():
        # Renamed once whole, so that an interrupted run leaves no short dataset in the cache.
        with tempfile.TemporaryDirectory(dir=cache, prefix=".writing-") as staging:
            draft = Path(staging, dataset)
            draft.mkdir()
            GENERATORS[dataset](draft, scale, np.random.default_rng(SEED))
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return files_at(folder)


def files_at(path: Path) -> list[Path]:
    """A file, or the files below a folder by name, except those that start with . or _."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(p.startswith((".", "_")) for p in file.relative_to(path).parts)
    )


def is_lineitem(file: Path) -> bool:
    """Whether this is Parquet with the columns that the workloads read."""
    try:
        return {"l_orderkey", "l_partkey"} <= set(pq.read_schema(file).names)
    except (OSError, pa.ArrowException):
        return False


def _write_text(
    folder: Path, scale: float, random: np.random.Generator, files: int = FILES
) -> None:
    # As in natural text, rarer words are longer.
    lengths = 1.3 + 0.45 * np.log2(np.arange(VOCABULARY) + 2) + random.uniform(0, 2, VOCABULARY)
    vocabulary = _strings(lengths.astype(np.int32), "a", "z", random)
    endings = pa.concat_arrays([pc.binary_join_element_wise(vocabulary, e, "") for e in " \n"])
    for number in range(files):
        with open(folder / f"text-{number}.txt", "wb") as file:
            for count in _runs(WORDS * scale / files):
                # A log-uniform rank has a frequency of 1/rank, which is Zipf's law.
                ranks = (VOCABULARY ** random.random(count)).astype(np.int64) - 1
                ends_line = random.random(count) < 1 / WORDS_PER_LINE
                ends_line[-1] = True
                text = endings.take(ranks + VOCABULARY * ends_line)
                file.write(text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py()])


def _write_documents(
    folder: Path, scale: float, random: np.random.Generator, size: int = DOCUMENT_BYTES
) -> None:
    """The text, cut at line ends into documents of very different lengths."""
    _write_text(folder, scale, random)
    for whole in sorted(folder.iterdir()):
        with open(whole, "rb") as file:
            number = 0
            while lines := file.readlines(1 + int(random.lognormal(np.log(size), 1))):
                (folder / f"{whole.stem}-{number:06}.txt").write_bytes(b"".join(lines))
                number += 1
        whole.unlink()


def _write_pages(folder: Path, scale: float, random: np.random.Generator) -> None:
    _write_documents(folder, scale * PAGES_SHARE, random, PAGE_BYTES)


def _write_tiny(folder: Path, scale: float, random: np.random.Generator) -> None:
    """100 kB of text at any scale."""
    _write_text(folder, TINY_WORDS / WORDS, random, files=1)


def _write_records(folder: Path, scale: float, random: np.random.Generator) -> None:
    widths = {"key": 10, "value": 90}
    schema = pa.schema(dict.fromkeys(widths, pa.string()))
    for number in range(FILES):
        with pq.ParquetWriter(folder / f"records-{number}.parquet", schema) as file:
            for count in _runs(RECORDS * scale / FILES):
                columns = [_strings(np.full(count, w), " ", "~", random) for w in widths.values()]
                file.write_table(pa.table(columns, schema=schema))


def _write_lineitem(folder: Path, scale: float, random: np.random.Generator) -> None:
    parts = max(1, round(PARTS * scale))
    # The last two are never read: an engine has to leave them out, as with the real table.
    names = ("l_orderkey", "l_partkey", "l_suppkey", "l_quantity")
    schema = pa.schema(dict.fromkeys(names, pa.int64()))
    written = 0
    with pq.ParquetWriter(folder / "lineitem.parquet", schema) as file:
        for count in _runs(LINEITEMS * scale):
            orders = np.arange(written, written + count) // 4 * 4 + 1
            others = [random.integers(1, most + 1, count) for most in (parts, parts // 20 + 1, 50)]
            file.write_table(pa.table([orders, *others], schema=schema))
            written += count


def _runs(total: float) -> list[int]:
    """Cuts a number of records into runs, so that memory does not grow with the scale."""
    count = max(1, round(total))
    return [min(ROW_GROUP, count - start) for start in range(0, count, ROW_GROUP)]


def _strings(
    lengths: NDArray[np.int32], first: str, last: str, random: np.random.Generator
) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    letters = random.integers(ord(first), ord(last) + 1, int(offsets[-1]), dtype=np.uint8)
    return pa.StringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(letters))


GENERATORS: dict[str, Callable[[Path, float, np.random.Generator], None]] = {
    "text": _write_text,
    "documents": _write_documents,
    "pages": _write_pages,
    "tiny": _write_tiny,
    "records": _write_records,
    "lineitem": _write_lineitem,
}
