"""Outputs of format version 1, which every later release must read. Never write them anew."""

from pathlib import Path

import pytest

import raymr

PAIRS = [("a\tb", (1, "x")), ('é,"\n', None), ("", (2**40, ""))]


@pytest.mark.parametrize("name", ["parquet", "text", "csv", "jsonl", "raw"])
def test_an_output_of_format_version_1_opens(name):
    result = raymr.read_result(Path(__file__).parent / "outputs-v1" / name)

    assert list(result) == (["a\tb", "é\\"] if name == "raw" else PAIRS)
