"""The command line chooses a reader by extension, and hands it its flags."""

import argparse
import gzip
from pathlib import Path

import pytest

import raymr
from raymr.cli import inputs

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.NDJSON.gz").write_bytes(gzip.compress(b'{"a": 1}\n{"a": 2}\n'))
    Path("b.log").write_text("x\ny\n")


def read(paths, *flags):
    inputs.add_flags(parser := argparse.ArgumentParser())
    return list(raymr.run(raymr.Job(), inputs.source(paths, parser.parse_args(flags))))


def test_the_extension_under_the_compression_names_the_format():
    assert read(["a.NDJSON.gz"], "--limit", "1") == [{"a": 1}]
    assert read(["."], "--input-format", "text", "--limit", "3") == ['{"a": 1}', '{"a": 2}', "x"]


def test_inputs_of_two_formats_are_refused():
    with pytest.raises(raymr.UsageError, match="jsonl and some are text"):
        read(["."])


def test_a_flag_of_another_format_is_refused():
    with pytest.raises(raymr.UsageError, match="--delimiter does not apply to text"):
        read(["b.log"], "--delimiter", ";")
