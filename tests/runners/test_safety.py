"""A Ray that raymr starts listens on loopback only, checks a token, and calls nobody."""

import os
import re
import shutil
import stat
import subprocess

import pytest
from processes import script

import raymr

JOB = """
    import json, subprocess, sys
    import ray  # Before raymr, so that Ray has read its variables already.
    import raymr

    job = raymr.Job(lambda n: [(n % 2, n)], raymr.Sum())
    print(raymr.run(job, raymr.from_items(range(10))).to_dict() == {0: 20, 1: 25})
"""
# An address and a default route on a link that leads nowhere, so Ray has more than loopback.
NETWORK = """
    ip link set lo up
    ip link add near type veth peer name far
    ip address add 192.0.2.1/24 dev near
    ip link set near up
    ip route add default dev near
    exec "$@"
"""


def can_trace_in_a_namespace():
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    return tools and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_trace_in_a_namespace(), reason="needs root, strace and iproute2")
def test_every_address_that_ray_binds_or_calls_is_loopback(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    log = tmp_path / "strace.log"
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "200", "-o", log]
    calls = ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg,execve"]
    before = ["unshare", "-n", "sh", "-ec", NETWORK, "sh", *strace, *calls]
    with script(tmp_path, JOB, before=before) as running:
        assert running.finish() == ("True\n", "")

    trace = log.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in addresses}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    # The API server is what asks the cloud metadata addresses, and a file in HOME silences it here.
    assert "raylet" in trace
    assert "dashboard.py" not in trace


def test_ray_wants_a_token_that_only_this_user_can_read():
    def authentication(_):
        from ray._raylet import AuthenticationMode, get_authentication_mode

        token = os.environ["RAY_AUTH_TOKEN_PATH"]
        modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (token, os.path.dirname(token))]
        yield get_authentication_mode() == AuthenticationMode.TOKEN, modes

    assert list(raymr.run(raymr.Job(authentication), raymr.from_items([0]))) == [
        (True, [0o600, 0o700])
    ]
    assert not os.path.exists(os.path.expanduser("~/.ray/auth_token"))


def test_scratch_is_private_and_holds_no_credentials(scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-for-any-file")

    def look(key, values):
        (folder,) = scratch.iterdir()
        files = [path for path in folder.rglob("*") if path.is_file()]
        leaks = [str(path) for path in files if b"not-for-any" + b"-file" in path.read_bytes()]
        yield stat.S_IMODE(folder.stat().st_mode), (len(files) > 2, leaks)

    job = raymr.Job(reducer=look, partitions=1)
    assert list(raymr.run(job, raymr.from_items([(1, 1), (1, 2)]))) == [(0o700, (True, []))]
