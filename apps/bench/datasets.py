"""The inputs: seeded data at any scale, kept in a cache folder, or the user's own files."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import csv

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

ORDERS = 2_000_000
ORDER = pa.schema(
    {
        **dict.fromkeys(("id", "user", "ts"), pa.int64()),
        **dict.fromkeys(("city", "url", "product"), pa.string()),
        "amount": pa.float64(),
    }
)
# Of users, visitors and words. Ray Data takes minutes to call a function for many more groups.
GROUPS = 10_000
CITIES = 1_000
BOOKS, NOTES, BOOK_WORDS = 100, 100_000, 10_000_000
WIDE_ROWS, WIDE_COLUMNS = 100_000, 100
REQUESTS_PER_SECOND = 20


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
    folder: Path,
    scale: float,
    random: np.random.Generator,
    files: int = FILES,
    distinct: int = VOCABULARY,
) -> None:
    # As in natural text, rarer words are longer.
    lengths = 1.3 + 0.45 * np.log2(np.arange(distinct) + 2) + random.uniform(0, 2, distinct)
    vocabulary = _strings(lengths.astype(np.int32), "a", "z", random)
    endings = pa.concat_arrays([pc.binary_join_element_wise(vocabulary, e, "") for e in " \n"])
    for number in range(files):
        with open(folder / f"text-{number}.txt", "wb") as file:
            for count in _runs(WORDS * scale / files):
                # A log-uniform rank has a frequency of 1/rank, which is Zipf's law.
                ranks = (distinct ** random.random(count)).astype(np.int64) - 1
                ends_line = random.random(count) < 1 / WORDS_PER_LINE
                ends_line[-1] = True
                text = endings.take(ranks + distinct * ends_line)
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


def _write_books(folder: Path, scale: float, random: np.random.Generator) -> None:
    _write_text(folder, scale * BOOK_WORDS / WORDS, random, BOOKS, 100 + _some(GROUPS, scale))


def _write_notes(folder: Path, scale: float, random: np.random.Generator) -> None:
    """As much text as the books have, in very many files."""
    files = _some(NOTES, scale)
    _write_text(folder, scale * BOOK_WORDS / WORDS, random, files, 100 + _some(GROUPS, scale))


def _orders(count: float, scale: float, random: np.random.Generator) -> Iterator[pa.Table]:
    def named(prefix: str, distinct: int, size: int) -> pa.Array:
        return _joined(prefix, random.integers(0, distinct, size))

    for size in _runs(count):
        columns = [
            random.integers(0, _some(10 * ORDERS, scale), size),
            random.integers(0, _some(GROUPS, scale), size),
            random.integers(0, 10**15, size),
            named("city", CITIES, size),
            named("https://example.org/shop/items/", _some(ORDERS // 4, scale), size),
            named("чай-緑茶-", _some(ORDERS // 20, scale), size),
            # Quarters add up exactly, so a sum is the same in any order.
            random.integers(0, 4000, size) / 4,
        ]
        yield pa.table(columns, schema=ORDER)


def _write_orders(
    folder: Path,
    scale: float,
    random: np.random.Generator,
    suffix: str = "parquet",
    files: int = FILES,
    rows: int = ORDERS,
) -> None:
    for number in range(files):
        with pa.output_stream(folder / f"orders-{number}.{suffix}") as file:
            tables = _orders(rows * scale / files, scale, random)
            if suffix == "jsonl":
                for table in tables:
                    lines = (json.dumps(row, ensure_ascii=False) for row in table.to_pylist())
                    file.write("".join(f"{line}\n" for line in lines).encode())
                continue
            bare = csv.WriteOptions(quoting_style="none")
            as_csv = partial(csv.CSVWriter, write_options=bare)
            with (pq.ParquetWriter if suffix == "parquet" else as_csv)(file, ORDER) as writer:
                for table in tables:
                    writer.write_table(table)


def _write_shop(folder: Path, scale: float, random: np.random.Generator) -> None:
    """Two tables, each in a folder."""
    for name in ("customers", "orders"):
        (folder / name).mkdir()
    users = np.arange(_some(GROUPS, scale))
    table = pa.table({"user": users, "name": _joined("user", users)})
    pq.write_table(table, folder / "customers" / "customers.parquet")
    _write_orders(folder / "orders", scale, random)


def _write_wide(folder: Path, scale: float, random: np.random.Generator) -> None:
    for number in range(FILES):
        cells = random.integers(0, CITIES, (WIDE_COLUMNS, _some(WIDE_ROWS // FILES, scale)))
        table = pa.table({f"c{place}": column for place, column in enumerate(cells)})
        pq.write_table(table, folder / f"wide-{number}.parquet")


def _write_edges(folder: Path, scale: float, random: np.random.Generator) -> None:
    for number in range(FILES):
        ends = random.integers(0, _some(ORDERS // 20, scale), (2, _some(ORDERS // FILES, scale)))
        table = pa.table(list(ends), ["source", "target"])
        pq.write_table(table, folder / f"edges-{number}.parquet")


def _write_log(folder: Path, scale: float, random: np.random.Generator) -> None:
    """A web server's log in the Common format."""
    written = 0
    for number in range(FILES):
        with open(folder / f"access-{number}.log", "w") as file:
            for count in _runs(ORDERS * scale / FILES):
                visitor = random.integers(0, _some(GROUPS, scale), count)
                time = 1_700_000_000 + (written + np.arange(count)) / (REQUESTS_PER_SECOND * scale)
                seconds = time.astype(np.int64)
                stamp = pc.strftime(seconds.astype("datetime64[s]"), "%d/%b/%Y:%H:%M:%S +0000")
                address = _joined("10.0.", visitor // 256, ".", visitor % 256)
                # A visitor's requests in one second are for one page, so their order is no matter.
                request = _joined('"GET /page/', (visitor + seconds) % 1000, ' HTTP/1.1" 200 ')
                size = random.integers(0, 50_000, count)
                lines = _joined(address, " - - [", stamp, "] ", request, size, "\n")
                file.writelines(lines.to_pylist())
                written += count


def _some(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def _joined(*parts: object) -> pa.Array:
    """Texts and columns side by side, as a column of text."""
    return pc.binary_join_element_wise(*(pc.cast(part, pa.string()) for part in parts), "")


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
    "books": _write_books,
    "notes": _write_notes,
    "orders": _write_orders,
    "orders-csv": partial(_write_orders, suffix="csv"),
    "orders-jsonl": partial(_write_orders, suffix="jsonl"),
    "orders-gzip": partial(_write_orders, suffix="csv.gz"),
    "orders-huge": partial(_write_orders, suffix="csv", files=1, rows=4 * ORDERS),
    "shop": _write_shop,
    "wide": _write_wide,
    "edges": _write_edges,
    "log": _write_log,
}
