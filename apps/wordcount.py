"""Counts words. A word is a run of Unicode letters with their combining marks, case kept."""

import pyarrow as pa
import pyarrow.compute as pc
import regex

import raymr

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
BLANKS = bytes(byte if byte > 127 or chr(byte).isalpha() else 32 for byte in range(256))


def find_words(lines: pa.Table) -> pa.Array:
    """The words in a table of lines. Arrow splits ASCII; only the rest needs the slow pattern."""
    text = " ".join(lines["text"].drop_null().to_pylist()).encode().translate(BLANKS)
    tokens = pc.ascii_split_whitespace(pa.array([text.strip().decode()])).flatten()
    plain = pc.and_(pc.string_is_ascii(tokens), pc.not_equal(tokens, ""))
    others = WORD.findall(" ".join(tokens.filter(pc.invert(plain)).to_pylist()))
    return pa.concat_arrays([tokens.filter(plain), pa.array(others, pa.string())])


def count_words(lines: pa.Table) -> pa.Table:
    words = find_words(lines)
    return pa.table({"key": words, "value": pa.repeat(1, len(words))})


job = raymr.Job(raymr.batched(count_words), raymr.Sum(), sort=True)
