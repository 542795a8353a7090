"""Ray clusters whose nodes are namespaces: each has its own network, processes and temp folder.

The nodes hang on a bridge in one more namespace, and nothing has a route out. No namespace has a
name, and each ends when its pipe from this process closes, so even a killed test leaves none.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from s3 import Bucket

PORT = 6379
HASTY = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 4,
}
"""With these, Ray takes ten seconds and not a minute to give up on a silent node."""
PATIENT = {"health_check_failure_threshold": 100, "gcs_rpc_server_reconnect_timeout_s": 600}
"""With these, Ray waits for a node that was cut off. TCP doubles its pause at each retry, so a cut
of half a minute can keep a node silent for the whole minute that Ray otherwise allows."""
_KINDS = ["--net", "--mount", "--uts", "--pid"]
_CUT = """
    table inet cut {
        chain in { type filter hook input priority 0; iifname "eth0" drop; }
        chain out { type filter hook postrouting priority 0; oifname "eth0" drop; }
    }
"""
_S3 = """
import sys
from pathlib import Path
from s3 import s3_server

with s3_server(sys.argv[1]) as bucket:
    for path in Path(sys.argv[2]).iterdir():
        bucket.write(f"input/{path.name}", path.read_bytes())
    print(bucket.endpoint, bucket.bucket, flush=True)
    sys.stdin.read()
"""


def skip_without_namespaces():
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "nft") if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    probe = "ip link add b0 type bridge; ip link add type veth; nft add table inet t"
    command = ["unshare", *_KINDS, "--fork", "--mount-proc", "sh", "-ec", probe]
    if (tried := subprocess.run(command, capture_output=True, text=True)).returncode:
        pytest.skip(f"needs root, for namespaces and nftables: {tried.stderr.strip()}")


class Namespace:
    """A machine with loopback alone. All its processes die with the first."""

    def __init__(self, variables):
        first = ["bash", "-ec", "ip link set lo up; echo up; read"]
        self._holder = subprocess.Popen(
            ["unshare", *_KINDS, "--fork", "--kill-child", "--mount-proc", *first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        settings = [f"{name}={value}" for name, value in variables.items()]
        self.before = ["nsenter", f"--target={self.pid}", *_KINDS, "env", *settings]
        """What goes before a command for it to run in here."""

    @property
    def alive(self):
        return self._holder.returncode is None

    def run(self, *command):
        # A file and not a pipe, which Ray's daemons would keep open.
        with tempfile.TemporaryFile("w+") as log:
            words = [*self.before, *map(str, command)]
            done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            log.seek(0)
            assert done.returncode == 0, log.read()

    def kill(self):
        if self.alive:
            self._holder.communicate()


class Node(Namespace):
    """One machine of a cluster."""

    def __init__(self, number, switch, private, variables):
        super().__init__(variables)
        self.name, self.ip, self._private = f"node{number}", f"192.0.2.{number}", private
        setup = f"""
            echo {self.name} > /proc/sys/kernel/hostname
            mount -t tmpfs private {private}
            mount -t tmpfs private /dev/shm
            ip address add {self.ip}/24 dev eth0
            ip link set eth0 up
        """
        # The switch cannot see this node's process, so `ip` runs in its network alone.
        link = ["ip", "link", "add", self.name, "up", "master", "bridge0", "type", "veth"]
        peer = ["peer", "name", "eth0", "netns", str(self.pid)]
        subprocess.run(["nsenter", f"--target={switch.pid}", "--net", *link, *peer], check=True)
        self.run("sh", "-ec", setup)

    @property
    def disk(self):
        """Its private folder, as the test sees it."""
        return Path(f"/proc/{self.pid}/root{self._private}")

    def scratch(self):
        """The folders that jobs have on it."""
        return sorted(path.name for path in self.disk.glob("**/raymr-*"))

    def start_ray(self, *options):
        self.run(
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"),
            *(f"--node-ip-address={self.ip}", "--num-cpus=1", "--object-store-memory=100000000"),
            *options,
        )

    def cut_off(self):
        """Drops every packet, so that its peers get no answer and no refusal."""
        self.run("nft", _CUT)

    def reconnect(self):
        self.run("nft", "flush ruleset")


class Cluster:
    """A head and the nodes that have been added. Each has one CPU."""

    def __init__(self, stack, config):
        self._stack, self._all = stack, []
        # Short, since the paths of Ray's sockets must fit in about 100 bytes.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="c", dir="/tmp")))
        self.private, home = root / "p", root / "home"
        """Every node has a folder of its own at this path, which is also its temp folder."""
        self.private.mkdir()
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._variables = {
            "HOME": home,
            "TMPDIR": self.private,
            "RAY_TMPDIR": self.private,
            "RAY_ADDRESS": f"192.0.2.1:{PORT}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        self._switch = Namespace({})
        stack.callback(self._switch.kill)
        self._switch.run("ip", "link", "add", "bridge0", "up", "type", "bridge")
        self.head = self._machine()
        options = ["--head", f"--port={PORT}", "--include-dashboard=false"]
        self.head.start_ray(*options, f"--system-config={json.dumps(config)}")

    @property
    def nodes(self):
        """Those that have not been killed, the head first."""
        return [node for node in self._all if node.alive]

    def grow_to(self, size):
        """Adds nodes, and returns once they have joined."""
        new = [self._machine() for _ in range(size - len(self.nodes))]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda node: node.start_ray(f"--address={self.head.ip}:{PORT}"), new))

    def serve_s3(self, folder):
        """A bucket on the head with a folder's files under input/. Only the nodes can reach it."""
        python = [f"PYTHONPATH={Path(__file__).parent}", sys.executable, "-c", _S3]
        command = [*self.head.before, *python, self.head.ip, folder]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return Bucket(*self._stack.enter_context(server).stdout.readline().split())

    def _machine(self):
        node = Node(len(self._all) + 1, self._switch, self.private, self._variables)
        self._stack.callback(node.kill)
        self._all.append(node)
        return node


@contextmanager
def cluster(config):
    """A cluster with only its head so far. `config` holds Ray's system settings."""
    skip_without_namespaces()
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == ""
    with ExitStack() as stack:
        yield Cluster(stack, config)
