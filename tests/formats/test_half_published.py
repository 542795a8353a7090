"""Readers refuse a folder in a store while an output is being published there."""

import pytest

import raymr
from raymr.errors import InputError


@pytest.mark.parametrize("path", ["data/out", "data", "data/out/part-*", "data/**"])
def test_a_reader_refuses_a_folder_with_the_marker(s3, inline, path):
    def lines():
        return list(
            raymr.run(raymr.Job(), raymr.read_text(s3.path(path), filesystem=s3.filesystem))
        )

    s3.write("data/out/part-00000.txt", b"a\n")
    assert lines() == ["a"]
    s3.write("data/out/_PUBLISHING", b'{"job": "other", "names": []}')
    with pytest.raises(InputError, match="data/out holds _PUBLISHING: a job is publishing"):
        lines()
