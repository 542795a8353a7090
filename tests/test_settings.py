"""A setting reads the same as a keyword, a flag, a variable and a TOML key."""

import pytest

from raymr import UsageError
from raymr.settings import defaults, from_flags, resolve


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("runner", "inline", "inline"),
        ("workers", "3", 3),
        ("memory", "256MB", 256_000_000),
        ("memory", "1.5 GiB", 3 << 29),
        ("split_size", "100", 100),
        ("backup_after", "0.5", 0.5),
        ("backup_after", "none", None),
        ("overwrite", "True", True),
        ("progress", "off", False),
    ],
)
def test_every_way_to_give_a_setting(name, text, value, tmp_path, monkeypatch):
    monkeypatch.delenv("RAYMR_WORKERS")
    (config := tmp_path / "c.toml").write_text(f'{name} = "{text}"')
    ways = [{name: value}, {name: text}, from_flags({name: text}), {"config": config}]
    found = [resolve(keywords) for keywords in ways]
    monkeypatch.setenv(f"RAYMR_{name.upper()}", text)

    assert [getattr(settings, name) for settings in [*found, resolve({})]] == [value] * 5


def test_keywords_win_over_flags_over_variables_over_the_file(tmp_path, monkeypatch):
    (config := tmp_path / "c.toml").write_text("\ufeffattempts = 4", encoding="utf-8")
    monkeypatch.setenv("RAYMR_CONFIG", str(config))
    monkeypatch.setenv("RAYMR_ATTEMPTS", "")
    assert resolve({}).attempts == 4

    monkeypatch.setenv("RAYMR_ATTEMPTS", "5")
    with defaults({"attempts": 6}):
        assert (resolve({}).attempts, resolve({"attempts": 7}).attempts) == (6, 7)
    assert resolve({}).attempts == 5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("runner", "spark"),
        ("workers", 0),
        ("workers", True),
        ("workers", 1.5),
        ("memory", "-1MB"),
        ("memory", 0),
        ("memory", "9" * 400),
        ("backup_after", 0),
        ("backup_after", float("nan")),
        ("overwrite", "maybe"),
        ("attempts", None),
        ("scratch", 3),
        ("config", 1),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=f"^{name} takes "):
        resolve({name: value})


def test_an_unknown_name_gets_the_nearest(tmp_path):
    (config := tmp_path / "c.toml").write_text("wrokers = 2")

    with pytest.raises(UsageError, match=r"wrokers\. Did you mean 'workers'"):
        resolve({"wrokers": 2})
    with pytest.raises(UsageError, match=r"wrokers in .*c\.toml\. Did you mean 'workers'"):
        resolve({"config": config})
    with pytest.raises(UsageError, match="partitions belongs to the job"):
        resolve({"partitions": 2})


def test_a_misspelt_variable_is_refused_and_an_unrelated_one_is_not(monkeypatch):
    monkeypatch.setenv("RAYMR_SERVICE_PORT", "80")
    resolve({})

    monkeypatch.setenv("RAYMR_WROKERS", "2")
    with pytest.raises(UsageError, match="Did you mean 'RAYMR_WORKERS'"):
        resolve({})


def test_broken_toml_is_located(tmp_path):
    (config := tmp_path / "c.toml").write_text("workers = 2\nmemory = 1GB\n")

    with pytest.raises(UsageError, match=r"c\.toml: .*line 2"):
        resolve({"config": config})
