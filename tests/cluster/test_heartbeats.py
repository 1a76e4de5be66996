"""How often a worker tells Temporal that it is alive. None of this needs a cluster."""

from datetime import timedelta
from pathlib import Path

import pytest

from coterie import ConfigError
from coterie._cluster.heartbeats import heartbeat_timeout

VARIABLE = "COTERIE_HEARTBEAT_SECONDS"


def test_a_worker_beats_every_10_seconds_and_may_be_5_late():
    assert heartbeat_timeout() == timedelta(seconds=10 + 5)


@pytest.mark.parametrize(("setting", "seconds"), [("1", 1), (" 30 ", 30), ("3600", 3600), ("", 10)])
def test_a_setting_changes_the_interval(monkeypatch, setting, seconds):
    monkeypatch.setenv(VARIABLE, setting)
    assert heartbeat_timeout() == timedelta(seconds=seconds + 5)


def test_the_setting_may_be_in_dotenv():
    Path(".env").write_text(f"{VARIABLE}=20", encoding="utf-8")
    assert heartbeat_timeout() == timedelta(seconds=20 + 5)


@pytest.mark.parametrize("setting", ["0", "-1", "3601", "1.5", "10s", "often", "nan", "²"])
def test_a_mistake_in_the_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv(VARIABLE, setting)
    with pytest.raises(ConfigError, match=f"{VARIABLE} is a whole number from 1 to 3,600"):
        heartbeat_timeout()
