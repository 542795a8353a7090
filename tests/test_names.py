"""Names in Ray, with no service. The search server's tests cover them with one."""

import os

import pytest
from processes import script

import raymr


def test_with_no_ray_nothing_is_stored(tmp_path):
    code = 'import raymr; print(raymr.has_service(), raymr.register("a", "b"), raymr.lookup("a"))'
    with script(tmp_path, code) as running:
        assert running.finish()[0] == "False False None\n"


@pytest.mark.parametrize(
    "name, text", [("", "b"), ("a/b", "b"), ("a", 1), ("a", "b" * 4097)], ids=range(4)
)
def test_a_bad_name_or_text_is_refused(name, text):
    with pytest.raises(raymr.UsageError, match="A name"):
        raymr.register(name, text)


@pytest.mark.slow
def test_a_name_outlasts_the_process_that_joined_ray_to_register_it(tmp_path):
    code = """
        import subprocess, sys
        import ray, raymr

        if address := sys.argv[1:]:
            print(raymr.register("books", "new é", address=address[0]))
        else:
            raymr.run(raymr.Job(), raymr.from_items([1]))
            print(raymr.register("books", "old", address="auto"), flush=True)
            subprocess.run([sys.executable, __file__, ray.get_runtime_context().gcs_address])
            print(raymr.lookup("books"), raymr.lookup("other"), raymr.has_service())
    """
    variables = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "for-this-test-only"}
    with script(tmp_path, code, env=variables) as running:
        out, err = running.finish()

    assert out == "True\nTrue\nnew é None False\n", err
