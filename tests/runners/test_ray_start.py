"""Clusters made by `ray start`: one that takes `ray job submit`, and ones that autoscale.

Ray's AutoscalingCluster would do, but it runs `ray stop`, which ends every Ray on the machine.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from processes import Script, script, wait_until

pytestmark = pytest.mark.slow
RAY = Path(sys.executable).with_name("ray")
FAKE_HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def head(port, *flags, **variables):
    """Gives the environment of a driver."""
    temp = tempfile.mkdtemp(prefix="c", dir="/tmp")  # Ray's socket paths must be short.
    environment = {n: v for n, v in os.environ.items() if not n.startswith("RAYMR_")}
    environment |= {"TMPDIR": temp, "RAY_ADDRESS": f"127.0.0.1:{port}", "RAY_AUTH_MODE": "token"}
    environment |= {"RAY_AUTH_TOKEN": os.urandom(16).hex()}
    flags = ["start", "--head", "--block", f"--port={port}", *flags]
    running = Script(RAY, *flags, env=environment | variables)
    try:
        wait_until(lambda: running.process.poll() or Path(temp, "ray/ray_current_cluster").exists())
        assert running.process.poll() is None, running.process.communicate()
        yield environment
    finally:
        running.kill_all()
        shutil.rmtree(temp, ignore_errors=True)


def test_a_job_under_ray_job_submit(tmp_path):
    pytest.importorskip("aiohttp_cors", reason="needs ray[default]")
    (app := tmp_path / "app").mkdir()
    (app / "in.txt").write_text("a b a\n")
    (app / "mine.py").write_text("def words(line):\n    return line.split()\n")
    (app / "main.py").write_text(
        "import os, sys, mine, raymr\n"
        "def tag(line):\n"
        "    return [(os.environ['TAG'] + word, 1) for word in mine.words(line)]\n"
        "job = raymr.Job(tag, raymr.Sum())\n"
        "raymr.run(job, raymr.read_text('in.txt'), sys.argv[1], output_format='text')\n"
    )
    port, agent = free_port(), f"--dashboard-agent-listen-port={free_port()}"
    flags = ["--num-cpus=1", "--dashboard-host=127.0.0.1", f"--dashboard-port={port}", agent]
    with head(free_port(), *flags) as environment:
        submit = [RAY, "job", "submit", f"--working-dir={app}"]
        submit += ['--runtime-env-json={"env_vars": {"TAG": "#"}}']
        submit += ["--", sys.executable, "main.py", tmp_path / "out"]
        environment["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{port}"
        subprocess.run(submit, env=environment, check=True, timeout=100)

    lines = [line for part in tmp_path.glob("out/part-*") for line in part.read_text().splitlines()]
    assert sorted(lines) == ["#a\t2", "#b\t1"]


@pytest.mark.parametrize("version", [1, 2])
def test_the_autoscaler_adds_the_first_gpu_node(tmp_path, version):
    port = free_port()
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {
            # By its class, since the wheel lacks the defaults that the name fake_multinode loads.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        | ({"launch_multiple": True, "head_node_id": FAKE_HEAD} if version == 2 else {}),
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 1},
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "file_mounts_sync_continuously": False,
        **{name: [] for name in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        **{f"{name}_commands": [] for name in ("initialization", "setup")},
        **{
            f"{n}_{step}_commands": []
            for n in ("head", "worker")
            for step in ("setup", "start_ray")
        },
    }
    (path := tmp_path / "cluster.json").write_text(json.dumps(config))
    variables = {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_FAKE_CLUSTER": "1"}
    variables["RAY_enable_autoscaler_v2"] = str(version - 1)
    if version == 2:
        variables["RAY_CLOUD_INSTANCE_ID"] = FAKE_HEAD
        variables["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = FAKE_HEAD
    code = """
        import sys, ray, raymr

        def gpus(n):
            yield len(ray.get_gpu_ids()), n

        job = raymr.Job(gpus, raymr.Sum(), mapper_resources={"GPU": 1})
        print(raymr.run(job, raymr.from_items(range(5))).to_dict())
        try:
            if sys.argv[1] == "2":
                raymr.run(raymr.Job(mapper_resources={"GPU": 2}), raymr.from_items([1]))
        except raymr.UsageError as error:
            print(error)
    """
    flags = ["--num-cpus=0", "--include-dashboard=false", f"--autoscaling-config={path}"]
    with (
        head(port, *flags, **variables) as environment,
        script(tmp_path, code, version, env=environment) as driver,
    ):
        out, err = driver.finish(70)

    assert out.startswith("{1: 10}\n")
    assert "Waiting for the cluster to add one" in err
    assert ("No node has GPU=2" in out) == (version == 2)
