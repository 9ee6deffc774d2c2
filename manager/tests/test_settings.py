import os
from pathlib import Path

import pytest

from cotal.errors import CotalError
from cotal.home import Home
from cotal_manager import settings

CLEAN = '# Zoë\'s host\nlease = "20s"\nmax_agents = 7\nretry_delays = ["2s", 3, "1m"]\n'


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("COTAL_")]:
        monkeypatch.delenv(name)
    return Home(tmp_path)


def test_a_flag_beats_the_environment_which_beats_the_file(home, monkeypatch):
    home.settings_file.write_text("lease = 1\ndrain_timeout = 1\nretention = 1\nrearm_after = 5")
    monkeypatch.setenv("COTAL_LEASE", "2")
    monkeypatch.setenv("COTAL_DRAIN_TIMEOUT", "2")
    monkeypatch.setenv("COTAL_REARM_AFTER", "off")
    monkeypatch.setenv("COTAL_NAME", "an agent's own variable")
    found = settings.load(home, {"lease": "3"})
    assert (found.lease, found.drain_timeout, found.retention, found.rearm_after) == (3, 2, 1, None)
    assert (found.retry_delays, found.credential_ttl, found.metrics_port) == (
        (1, 5, 30),
        86400,
        None,
    )


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("_", "-").replace("= 7", '= "7"').encode(),
        CLEAN.replace('["2s", 3, "1m"]', '"2s, 3s, 1m"').encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(home, saved):
    home.settings_file.write_bytes(saved)
    found = settings.load(home, {})
    assert (found.lease, found.max_agents, found.retry_delays) == (20, 7, (2, 3, 60))


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"max_agent = 3", "did you mean max_agents?"),
        (b"[manager]\nlease = 3", "top level"),
        (b"\nlease = 20s", "line 2"),
        (b"max_agents = true", "max_agents in"),
        (b"max_agents = 0", "greater than or equal to 1"),
        (b"lease = nan", "'nan' is not a duration"),
        (b'credential_ttl = "1s"', "at least 2s"),
        (b"max-agents = 1\nmax_agents = 2", "set twice"),
        (b'```toml\nlease = "10s"\n```', "remove the Markdown fence"),
        ('lease =\xa0"10s"'.encode(), "no-break spaces"),
        ("lease = \u201c10s\u201d".encode(), "curly quotes"),
        (b"lease = " + b"[" * 5000, "nested too deeply"),
        (b"\n# Zo\xeb", "manager.toml:2: not UTF-8"),
        (b"#" * 100_000, "64 KiB"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(home, saved, words):
    home.settings_file.write_bytes(saved)
    with pytest.raises(CotalError) as caught:
        settings.load(home, {})
    assert (caught.value.exit_code, words in caught.value.message) == (2, True), (
        caught.value.message
    )


def test_a_bad_variable_is_named(home, monkeypatch):
    monkeypatch.setenv("COTAL_METRICS_PORT", "http")
    with pytest.raises(CotalError, match="COTAL_METRICS_PORT: "):
        settings.load(home, {})


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/manager.md").read_text()
    assert [name for name in settings.Settings.model_fields if f"| `{name}` |" not in manual] == []
