"""Keeps every test off the network and out of the user's home, and checks that none leaks."""

import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from processes import wait_until
from s3 import s3_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=2000
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Runs before any test module imports Ray. Subprocesses inherit all of it."""
    # A shell starts a background job with SIGINT ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    home = tempfile.mkdtemp(prefix="home-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in [name for name in os.environ if name.startswith("RAYMR_")]:
        del os.environ[name]
    os.environ.update(
        HOME=home,
        RAY_ADDRESS="local",
        RAY_worker_niceness="0",  # Else tests that run alongside starve Ray's actors.
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        DO_NOT_TRACK="1",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """The scratch folder of every job in a test. Jobs run on two workers unless they say."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("RAYMR_SCRATCH", str(folder))
    monkeypatch.setenv("RAYMR_WORKERS", "2")
    return folder


@pytest.fixture
def inline(monkeypatch):
    """Makes the inline runner the default."""
    monkeypatch.setenv("RAYMR_RUNNER", "inline")


@pytest.fixture
def warm(tmp_path_factory):
    """Has both workers run a task. A new one's imports may outlast a short `backup_after`."""
    import raymr

    folder = tmp_path_factory.mktemp("workers")

    def meet(item):
        (folder / str(os.getpid())).touch()
        wait_until(lambda: len(os.listdir(folder)) >= 2)
        yield item, 1

    job = raymr.Job(meet, raymr.Sum())
    raymr.run(job, raymr.from_items([0, 1]), runner="ray", backup_after=None).close()


@pytest.fixture
def leaves_no_scratch(scratch):
    yield
    gc.collect()
    assert list(scratch.iterdir()) == []


@pytest.fixture(scope="session")
def _s3_server():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3_server):
    """An empty bucket on a real S3 server."""
    return _s3_server.fresh()
