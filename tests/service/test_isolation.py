"""Jobs of different programs take turns on the service's only worker, and none sees another."""

import json
import os
import subprocess
import sys
import time
import uuid
from textwrap import dedent

import psutil
import pytest

pytestmark = pytest.mark.slow

START = "import json, os, sys, time\nimport raymr\n"
RUN = """
def run(mapper, items=(0,), **settings):
    return [v for _, v in raymr.run(raymr.Job(mapper), raymr.from_items(list(items)), **settings)]
"""


@pytest.fixture(scope="module")
def service():
    name = f"isolation-{uuid.uuid4().hex[:8]}"
    variables = {n: v for n, v in os.environ.items() if n != "RAY_ADDRESS"}
    variables["RAYMR_SERVICE"] = name
    serve = [sys.executable, "-m", "raymr", "serve"]
    options = ["--address", "local", "--no-page", "--workers", "1", "--detach"]
    subprocess.run([*serve, *options], env=variables, check=True, timeout=90)
    yield variables
    subprocess.run([*serve, "--stop"], env=variables, check=True, timeout=60)


@pytest.fixture
def client(service, tmp_path, scratch):
    """Starts a script in a folder of its own. What it returns waits for the JSON that it prints."""
    started = []

    def start(name, script, files=None, **variables):
        for path, text in {"main.py": START + RUN + dedent(script), **(files or {})}.items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            os.utime(file, (1e9, 1e9))
        variables |= {"RAYMR_SCRATCH": str(scratch), "RAYMR_WORKERS": "1", "NAME": name}
        process = subprocess.Popen(
            [sys.executable, "main.py"],
            cwd=tmp_path / name,
            env=service | variables,
            stdout=subprocess.PIPE,
        )
        started.append(process)
        return lambda: json.loads(process.communicate(timeout=60)[0])

    yield start
    for process in started:
        process.kill()
        process.communicate()


MEDDLER = """
import signal, random, builtins, dataclasses
import shapes.inner, settings_of_mine
NAME = os.environ["NAME"]

@dataclasses.dataclass
class Value:
    def name(self):
        return NAME

def look():
    import colorsys, fractions, math, wave
    return [
        colorsys.rgb_to_hls(0, 0, 0), wave.Wave_read.getfp(None), math.cbrt(8), math.tau,
        builtins.ascii(1), getattr(builtins, "added", None), os.environ.get("RAY_MINE"),
        os.path.basename(os.getcwd()), sys.path[-1], signal.getsignal(signal.SIGUSR1)(),
        fractions.Fraction(1).conjugate(), shapes.inner.NAME,
    ]

class Mapper:
    def __init__(self):
        import colorsys, fractions, math, wave
        self.found = [
            colorsys.rgb_to_hls(0, 0, 0), wave.Wave_read.getfp.__name__, math.cbrt(8),
            round(math.tau), builtins.ascii(1), hasattr(builtins, "added"),
            os.environ.get("RAY_MINE"), callable(signal.getsignal(signal.SIGUSR1)),
            fractions.Fraction(1).conjugate() == 1, [n for n in os.environ if "SECRET_OF" in n],
        ]
        mine = lambda *_: NAME
        colorsys.rgb_to_hls = wave.Wave_read.getfp = math.cbrt = builtins.ascii = mine
        fractions.Fraction.conjugate = mine
        math.tau = builtins.added = os.environ["RAY_MINE"] = NAME
        os.makedirs(f"../in-{NAME}/{NAME}"), os.chdir(f"../in-{NAME}/{NAME}")
        sys.path.append(NAME)
        signal.signal(signal.SIGUSR1, mine)
        random.seed(NAME)
        sys.stdout.close()

    def __call__(self, _):
        print(end="")
        settings_of_mine.calls += 1
        # Both jobs go on slowly until each has had a turn after the other's.
        with open("../../turns", "a+") as file:
            file.write(NAME), file.seek(0)
            turns = file.read()
        time.sleep(0 if "ab" in turns and "ba" in turns else 0.55)
        yield 0, (Value(), look(), self.found, settings_of_mine.calls, random.random())

open(f"../ready-{NAME}", "w").close()
while not (os.path.exists("../ready-a") and os.path.exists("../ready-b")):
    time.sleep(0.01)
with open("lines", "w") as file:
    file.write("x\\n" * 12)
result = raymr.run(raymr.Job(Mapper), raymr.read_text("lines"), split_size=2)
values, looks, found, calls, draws = zip(*(value for _, value in result))
random.seed(NAME)
print(json.dumps({
    "names": sorted({v.name() for v in values} | {seen for look in looks for seen in look}),
    "found": found[0],
    "calls": sorted(calls),
    "own draws": sorted(draws) == sorted(random.random() for _ in draws),
}))
"""


def test_interleaved_jobs_each_keep_their_own_modules_patches_and_surroundings(client, tmp_path):
    def start(name):
        files = {"shapes/inner.py": f"NAME = {name!r}", "settings_of_mine.py": "calls = 0"}
        return client(name, MEDDLER, files, **{f"SECRET_OF_{name}": "1"})

    for name, answer in {name: start(name) for name in "ab"}.items():
        untouched = [[0, 0, 0], "getfp", 2, 6, "1", False, None, False, True]
        assert answer() == {
            "names": [name],
            "found": [*untouched, [f"SECRET_OF_{name}"]],
            "calls": list(range(1, 13)),
            "own draws": True,
        }
    turns = (tmp_path / "turns").read_text()
    assert "ab" in turns and "ba" in turns


def test_an_edit_of_the_same_size_and_time_is_seen(client):
    script = """
    sys.dont_write_bytecode = True
    import importlib, named, colorsys
    def mapper(_):
        sys.dont_write_bytecode = False
        yield 0, [named.get(), importlib.import_module("un" + "named").get(), colorsys.get()]
    print(json.dumps(run(mapper)))
    """
    for number in (1, 2):
        # The standard library has a colorsys too, which an earlier job may have loaded.
        names = ["named.py", "unnamed.py", "colorsys.py"]
        files = dict.fromkeys(names, f"def get(): return {number}")
        assert client("a", script, files)() == [[number] * 3]


def test_a_worker_is_replaced_only_if_a_job_leaves_a_thread(client):
    script = """
    import threading
    def look(_):
        names = [thread.name for thread in threading.enumerate()]
        yield 0, [os.getpid(), "left" in names, raymr.context().attempt]
    def leave(_):
        threading.Thread(target=time.sleep, args=[600], name="left").start()
        yield 0, os.getpid()
    print(json.dumps(run(look) + run(leave) + run(look)))
    """
    before, spoilt, after = client("a", script)()
    assert before[0] == spoilt != after[0]
    assert after[1:] == before[1:]


def test_a_waiting_job_never_meets_the_thread_of_a_running_one(client):
    script = """
    import threading
    def leave(_):
        threading.Thread(target=time.sleep, args=[600], name="left").start()
        open("left", "w").close()
        while not os.path.exists("submitted"):
            time.sleep(0.01)
        time.sleep(0.6)
        yield 0, 0
    def look(_):
        yield 0, "left" in [thread.name for thread in threading.enumerate()]
    first = raymr.submit(raymr.Job(leave), raymr.from_items([0]))
    while not os.path.exists("left"):
        time.sleep(0.01)
    second = raymr.submit(raymr.Job(look), raymr.from_items([0]), attempts=1)
    open("submitted", "w").close()
    ends = [[job.result().to_dict()[0], job.status().retries] for job in (first, second)]
    print(json.dumps(ends))
    """
    assert client("a", script)() == [[0, 0], [False, 0]]


def test_crashes_a_cancelled_loop_and_unloadable_code_cost_the_next_job_nothing(client):
    script = """
    import signal
    def crash(how):
        if not os.path.exists(how):
            open(how, "w").close()
            os._exit(3) if how == "exit" else signal.raise_signal(signal.SIGSEGV)
        yield 0, how
    def loop(_):
        open("looping", "w").close()
        while True:
            pass
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)
    def look(_):
        yield 0, raymr.context().attempt
    first = run(look)
    seen = [run(crash, ["exit", "fault"])]
    endless = raymr.submit(raymr.Job(loop), raymr.from_items([0]))
    while not os.path.exists("looping"):
        time.sleep(0.01)
    waiting = raymr.submit(raymr.Job(look), raymr.from_items([0]))
    seen += [endless.cancel(), [v for _, v in waiting.result()] == first, waiting.status().retries]
    try:
        run(lambda _, held=Unloadable(): [(0, 0)])
    except raymr.Error as error:
        seen.append("cannot load the job" in str(error))
    print(json.dumps([*seen, run(look) == first]))
    """
    assert client("a", script)() == [["exit", "fault"], True, True, 0, True, True]


def test_a_worker_that_cannot_reach_the_coordinator_exits(client):
    script = """
    def mapper(_):
        sys.modules["raymr.runners.ray.worker"].ORPHAN_SECONDS = 3
        yield 0, os.getpid()
    print(json.dumps(run(mapper)))
    """
    worker = psutil.Process(*client("a", script)())
    (coordinator,) = [p for p in worker.parent().children() if "Coordinator" in str(p.cmdline())]
    coordinator.suspend()
    try:
        deadline = time.monotonic() + 30
        while worker.is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not worker.is_running()
    finally:
        coordinator.resume()
