"""Progress and Results, as a real Jupyter kernel sends them."""

import re
import sys
import textwrap

import pytest
from jupyter_client import KernelManager


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs code in the kernel, and gives its outputs as pairs of type and content."""
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=folder)
    client = manager.client()

    def run(code):
        messages = []
        client.execute_interactive(textwrap.dedent(code), output_hook=messages.append, timeout=60)
        outputs = [(message["msg_type"], message["content"]) for message in messages]
        return [output for output in outputs if output[0] not in ("status", "execute_input")]

    try:
        client.start_channels()
        client.wait_for_ready(60)
        run(f"""
            import functools, raymr
            run = functools.partial(raymr.run, runner="threads", workers=2, scratch={str(folder)!r})
            def shown(items):
                return run(raymr.Job(), raymr.from_items(items), progress=False)
        """)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def html(output):
    return output[1]["data"]["text/html"]


def cells(output):
    return re.findall(r"<t[hd]>(.*?)</t[hd]>", html(output))


def test_progress_is_one_display_that_is_updated_to_the_end(cell):
    first, *updates, result = cell("run(raymr.Job(None, raymr.Sum()), raymr.from_items([(1, 2)]))")
    assert first[0] == "display_data"
    assert {kind for kind, _ in updates} == {"update_display_data"}
    assert all(content["transient"] == first[1]["transient"] for _, content in updates)
    bars = re.findall(r'<td>(\w+)</td><td><progress value="(.*?)"', html(updates[-1]))
    assert bars == [("map", "1.000"), ("reduce", "1.000")]
    assert cells(result) == ["key", "value", "1", "2"]


def test_a_result_shows_its_first_rows_and_its_size(cell):
    (result,) = cell("shown([{'n': n} for n in range(1200)])")
    assert cells(result) == ["n", *map(str, range(10))]
    assert "1,200 rows" in html(result)
    assert result[1]["data"]["text/plain"] == "<Result: 1,200 rows>"


def test_text_stays_text_and_a_cut_is_marked(cell):
    (result,) = cell(r"shown([{'<b>': '<i>&', 'long': 'x' * 999, 'odd': '\ud800'}])")
    assert cells(result)[::3] == ["&lt;b&gt;", "&lt;i&gt;&amp;"]
    assert cells(result)[4:] == ["x" * 200 + "...", r"\ud800"]


def test_items_empty_and_closed_results_display(cell):
    assert cells(*cell("shown([7, 'a'])"))[1:] == ["7", "a"]
    assert "Result: 0 " in html(*cell("shown([])"))
    assert "closed" in html(*cell("result = shown([1]); result.close(); result"))


def test_a_failed_job_shows_its_error(cell):
    kind, content = cell("run(raymr.Job(lambda n: 1 / n), raymr.from_items([0]))")[-1]
    assert (kind, content["ename"]) == ("error", "JobError")
    assert "ZeroDivisionError" in content["evalue"]
