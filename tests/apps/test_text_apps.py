"""wordcount, indexer, grep, sort and tfidf, against answers in plain Python."""

import math
import re
import runpy
import unicodedata
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raymr
from raymr.apps import grep, indexer, sort, tfidf, wordcount

pytestmark = pytest.mark.usefixtures("inline")

BOOKS = {
    "a.txt": "The cat, the CAT.\n\nit's r2d2 snake_case 42\ttab\\\n  The cat \n",
    "b.txt": "cafe\u0301 caf\xe9 \u0301lead 1\u0301x \u0301\r\nthe\xa0cat\u2014cat\U0001f600cat",
    "c.txt": "Привет мир\nहिन्दी भाषा\n你好。世界\nمَلِك\n\U00010400x \u2167 x\xb2\n",
    "empty.txt": "",
    "numbers.txt": "1 2\n",
}
LINES = [line for text in BOOKS.values() for line in text.splitlines()]


def words_in(text):
    word = ""
    for character in text + " ":
        kind = unicodedata.category(character)[0]
        if kind == "L" or (kind == "M" and word):
            word += character
        elif word:
            yield word
            word = ""


@pytest.fixture
def books(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in BOOKS.items():
        (tmp_path / name).write_bytes(text.encode())
    return raymr.read_text("*.txt")


@pytest.mark.parametrize("split_size", [None, 16])
def test_wordcount(books, split_size):
    counts = Counter(word for line in LINES for word in words_in(line))

    assert list(raymr.run(wordcount.job, books, split_size=split_size)) == sorted(counts.items())
    assert {"cafe\u0301", "caf\xe9", "lead", "हिन्दी", "snake", "d"} <= counts.keys()


# Python and the regex package may follow different versions of Unicode.
@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs", "Cn"]) | st.sampled_from("a \u0301")))
)
def test_the_words_of_any_text(lines):
    found = wordcount.find_words(pa.table({"text": pa.array(lines, pa.string())}))

    assert Counter(found.to_pylist()) == Counter(words_in(" ".join(lines)))


def test_a_null_in_a_text_column_has_no_words():
    source = raymr.from_arrow(pa.table({"text": ["a", None, "a"]}))

    assert list(raymr.run(wordcount.job, source)) == [("a", 2)]


@pytest.mark.parametrize("split_size", [None, 16])
def test_indexer(books, split_size):
    names = {}
    for name, text in BOOKS.items():
        for word in set(words_in(text)):
            names.setdefault(word, []).append(name)

    found = raymr.run(indexer.job, books, "out", split_size=split_size)

    assert list(found) == [(word, (len(names[word]), names[word])) for word in sorted(names)]


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    ("pattern", "ignore_case"),
    [("cat", False), ("^the|ПРИВЕТ", True), ("^$", False), ("zz", False)],
)
def test_grep(books, pattern, ignore_case, invert):
    search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search

    found = raymr.run(grep.job(pattern, ignore_case, invert), books)

    assert list(found) == [line for line in LINES if bool(search(line)) != invert]


@pytest.mark.parametrize("descending", [False, True])
def test_sort_of_lines(books, descending):
    found = raymr.run(sort.job(descending=descending), books, "out", output_format="text")

    assert list(found) == sorted(LINES, reverse=descending)


def test_sort_of_rows_keeps_the_order_of_equal_ones():
    rows = [{"a": n % 3, "b": str(n % 2), "n": -n} for n in range(50)]

    found = raymr.run(sort.job("b,a"), raymr.from_items(rows))

    assert list(found) == sorted(rows, key=lambda row: (row["b"], row["a"]))


@pytest.mark.parametrize("job", [wordcount.job, indexer.job, grep.job(""), sort.job()])
def test_an_empty_file_is_an_empty_input(books, job):
    assert list(raymr.run(job, raymr.read_text("empty.txt"), "out")) == []


@pytest.mark.parametrize("job", [wordcount.job, indexer.job, grep.job("")])
@pytest.mark.parametrize(
    ("row", "problem"),
    [({"body": "a"}, r"'text' column, and got \['body'\]"), ({"text": 1}, "it holds int64")],
)
def test_rows_without_text_are_refused(job, row, problem):
    with pytest.raises(raymr.InputError, match=problem):
        raymr.run(job, raymr.from_items([row]))


@pytest.mark.parametrize(("split_size", "top"), [(None, None), (16, 2)])
def test_tfidf(books, split_size, top, monkeypatch):
    if split_size:
        monkeypatch.setenv("RAYMR_SPLIT_SIZE", str(split_size))
    counts = {name: found for name, text in BOOKS.items() if (found := Counter(words_in(text)))}
    expected = []
    for name, found in counts.items():
        rows = []
        for word, count in found.items():
            rarity = math.log(len(counts) / sum(word in other for other in counts.values()))
            score = count / found.total() * rarity
            rows.append({"document": name, "word": word, "count": count, "tfidf": score})
        expected += sorted(rows, key=lambda row: (-row["tfidf"], row["word"]))[:top]

    # NumPy's logarithm may differ from the C library's in the last bit.
    expected = [row | {"tfidf": pytest.approx(row["tfidf"], rel=1e-12)} for row in expected]
    assert list(tfidf.job(books, top)) == expected


def test_tfidf_of_no_words_and_of_no_files(books):
    assert list(tfidf.job(raymr.read_text(["empty.txt", "numbers.txt"]))) == []
    with pytest.raises(raymr.InputError, match="needs files"):
        tfidf.job(raymr.from_items([{"text": "a"}]))


@pytest.mark.parametrize("app", [grep, indexer, tfidf])
def test_an_app_loads_as_a_file_outside_its_package(app):
    assert "job" in runpy.run_path(app.__file__)
