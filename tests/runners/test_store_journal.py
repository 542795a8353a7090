"""A job on Ray whose scratch, journal and output are all on S3."""

import time

import psutil
import pytest
from processes import wait_until

import raymr


@pytest.mark.slow
def test_a_killed_coordinator_finds_its_journal_in_the_store(s3, tmp_path):
    def mapper(item):
        with open(tmp_path / "calls", "a") as log:
            print(item, file=log)
        while item == 7 and not (tmp_path / "killed").exists():
            time.sleep(0.05)
        yield 0, item

    job, items = raymr.Job(mapper, raymr.Sum()), raymr.from_items(range(8))
    handle = raymr.submit(job, items, s3.uri("out"), scratch=s3.uri("tmp"), backup_after=None)
    wait_until(lambda: (stages := handle.status().stages) and stages[0].done)
    family = psutil.Process().children(recursive=True)
    (coordinator,) = [p for p in family if "ray::Coordinator" in "".join(p.cmdline()[:1])]
    coordinator.kill()
    (tmp_path / "killed").touch()
    assert raymr.run(raymr.Job(), handle.result()).to_dict() == {0: 28}
    assert sorted((tmp_path / "calls").read_text().split()) == list("01234567")
