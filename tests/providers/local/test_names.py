import importlib.util
import os
import re
import sys

import pytest

from coterie._foundation.errors import ConfigError
from coterie._providers import local
from coterie._providers.local import settings
from coterie._providers.local.names import ModelFolder, Repository, choose_gguf, parse_name
from tests.providers.local import tiny


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    tiny.save(tmp_path / "my" / "ggufs", {"m-Q8_0.gguf": b"GGUF", "m-Q4_0.gguf": b"GGUF"})
    tiny.save(tmp_path / "my" / "raw", {"model.safetensors": b"", "page.html": b"<html>"})
    tiny.save(tmp_path / "half", {"m-00001-of-00002.gguf": b"GGUF"})


def test_a_hub_name_may_pick_a_quantisation_or_a_file():
    assert parse_name(local.DEFAULT_MODEL) == Repository("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    assert parse_name("acme/m:Q8_0") == Repository("acme/m", "Q8_0")
    assert parse_name("acme/m/big/m.gguf") == Repository("acme/m", "big/m.gguf")


def test_what_is_on_disk_wins_over_the_hub(tmp_path):
    assert (
        parse_name("~/my/ggufs/m-Q8_0.gguf")
        == parse_name("my/ggufs:q8_0")
        == tmp_path / "my/ggufs/m-Q8_0.gguf"
    )
    assert parse_name("my/ggufs") == tmp_path / "my/ggufs/m-Q4_0.gguf"
    assert parse_name("my/raw:Q4_0") == ModelFolder(tmp_path / "my/raw", "Q4_0")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("gone.gguf", "There is no model at"),
        ("models/gone.gguf", "There is no model at"),
        ("my/ggufs/gone.gguf", "There is no model at"),
        ("~/gone", "There is no model at"),
        ("my/raw/page.html", "is not a GGUF file"),
        ("my", "holds neither a GGUF file nor model.safetensors"),
        ("my/ggufs:Q2_K", "Choose from: m-Q4_0.gguf, m-Q8_0.gguf"),
        ("half", "m-00002-of-00002.gguf"),
        ("", "is not a local model"),
        ("llama3", "is not a local model"),
        ("a/b/c", "is not a local model"),
        ("a/b:", "is not a local model"),
        ("a/b\0", "is not a local model"),
        ("https://example.com/m.gguf", "is not a local model"),
    ],
)
def test_check_says_what_is_wrong_with_a_name(name, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        local.check(name)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("COTERIE_THREADS", "0"),
        ("COTERIE_THREADS", "many"),
        ("COTERIE_CONTEXT", "-1"),
        ("COTERIE_CACHE", "my/raw/page.html"),
    ],
)
def test_check_names_a_bad_setting(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=f"{variable} must .*{value}"):
        local.check(local.DEFAULT_MODEL)


def test_check_gives_the_command_that_installs_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(ConfigError, match=r'pip install "coterie\[local\]"'):
        local.check(local.DEFAULT_MODEL)


@pytest.mark.parametrize(
    ("cpus", "quota", "threads"),
    [(2, "max 100", 2), (12, "max 100", 6), (64, "max 100", 16), (64, "250 100", 2)],
)
def test_default_threads_respect_affinity_and_a_container_limit(cpus, quota, threads, tmp_path, monkeypatch):
    monkeypatch.delenv("COTERIE_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpus), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 128 if sys.platform == "linux" else cpus)
    monkeypatch.setattr(settings, "_CPU_QUOTA_FILE", tmp_path / "cpu.max")
    (tmp_path / "cpu.max").write_text(quota, encoding="ascii")
    assert settings.LocalSettings.read().threads == threads


@pytest.mark.parametrize(
    ("files", "pick", "chosen"),
    [
        ("m-f16.gguf m-q2_k.gguf m-q4_k_m.gguf m-q8_0.gguf", None, "m-q4_k_m.gguf"),
        ("mmproj-Q4_0.gguf m-Q8_0.gguf", None, "m-Q8_0.gguf"),
        ("m-Q4_0_4_4.gguf m-Q6_K.gguf", None, "m-Q6_K.gguf"),
        ("m-BF16.gguf model.F16.gguf", "f16", "model.F16.gguf"),
        ("README.md only.gguf", None, "only.gguf"),
        ("a.gguf b.gguf", "b.gguf", "b.gguf"),
        (
            "Q8_0/m-00002-of-00002.gguf Q8_0/m-00001-of-00002.gguf",
            None,
            "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf",
        ),
    ],
)
def test_a_sensible_file_is_chosen(files, pick, chosen):
    assert choose_gguf(files.split(), pick, "acme/m") == chosen.split()


def test_nothing_is_guessed_among_files_that_name_no_quantisation():
    with pytest.raises(ConfigError, match=r"Choose from: a\.gguf, b\.gguf"):
        choose_gguf(["a.gguf", "b.gguf"], None, "acme/m")
