"""The hub's settings in `.env`, and its client's own cache when the hub is out of reach."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import ModelError
from coterie._providers.local import hub as hub_module
from coterie._providers.local.names import parse_name
from coterie._providers.local.settings import LocalSettings
from coterie._providers.local.weights import obtain_gguf
from tests.providers.local import rig, tiny


@pytest.fixture
def keep(tmp_path, monkeypatch):
    """Go offline, and return a function that puts a repository in the hub client's cache."""
    monkeypatch.setattr(hub_module.constants, "HF_HUB_CACHE", str(tmp_path / "theirs"))
    monkeypatch.setattr(hub_module.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_module.constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def keep(repository, files):
        folder = tmp_path / "theirs" / f"models--{repository.replace('/', '--')}"
        tiny.save(folder / "refs", {"main": rig.COMMIT.encode()})
        return tiny.save(folder / "snapshots" / rig.COMMIT, files)

    return keep


def test_the_token_and_the_address_in_dotenv_reach_the_hub(hub, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    Path(".env").write_text(f"HF_ENDPOINT={hub.url}\nHF_TOKEN=hf_mine", encoding="utf-8")
    hub.repositories["acme/m"] = {"config.json": b"{}"}
    program = f"""
import os, pathlib
from coterie._providers.local import hub
assert hub.constants.ENDPOINT == {hub.url!r}
hub.Snapshot("acme/m", pathlib.Path()).fetch("config.json")
assert "HF_TOKEN" not in os.environ
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert hub.tokens == {"Bearer hf_mine"}


@pytest.mark.parametrize("name", ["acme/m", "acme/m:q8_0", "acme/m/m-Q8_0.gguf"])
def test_offline_a_gguf_in_the_hub_clients_cache_is_found(name, keep, model, cache):
    theirs = keep("acme/m", {"m-Q8_0.gguf": model.read_bytes()})
    assert obtain_gguf(parse_name(name), cache) == theirs / "m-Q8_0.gguf"


def test_offline_safetensors_in_the_hub_clients_cache_are_converted_and_left_there(keep, cache):
    theirs = keep("acme/m", tiny.files())
    assert obtain_gguf(parse_name("acme/m"), cache).name == "model-Q8_0.gguf"
    assert sorted(file.name for file in theirs.iterdir()) == sorted(tiny.files())


def test_the_cache_is_used_when_the_hub_is_down(keep, model, cache, monkeypatch):
    def refuse_connection(*arguments, **options):
        raise ConnectionError("refused")

    monkeypatch.setattr(hub_module, "model_info", refuse_connection)
    theirs = keep("acme/m", {"m.gguf": model.read_bytes()})
    assert obtain_gguf(parse_name("acme/m"), cache) == theirs / "m.gguf"


def test_offline_a_cache_without_the_weights_does_not_count(keep, cache):
    keep("acme/m", {"config.json": b"{}"})
    with pytest.raises(ModelError, match="not cached yet"):
        obtain_gguf(parse_name("acme/m"), cache)


def test_offline_a_missing_shard_is_noticed(keep, cache):
    first, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
    files = tiny.files()
    files[first] = files.pop("model.safetensors")
    files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": first, "b": second}}).encode()
    keep("acme/m", files)
    with pytest.raises(ModelError, match="not cached yet"):
        obtain_gguf(parse_name("acme/m"), cache)


def test_offline_the_publishers_gguf_is_found_without_the_models_own_repository(keep, model, cache):
    theirs = keep("acme/m-GGUF", {"m-q4_k_m.gguf": model.read_bytes()})
    assert obtain_gguf(parse_name("acme/m"), cache) == theirs / "m-q4_k_m.gguf"


def test_the_embedded_models_settings_in_dotenv_apply(monkeypatch):
    monkeypatch.delenv("COTERIE_CACHE")
    monkeypatch.delenv("COTERIE_THREADS")
    Path(".env").write_text("COTERIE_CACHE=mine\nCOTERIE_THREADS=3\nCOTERIE_CONTEXT=512", encoding="utf-8")
    assert LocalSettings.read() == LocalSettings(Path("mine").absolute(), threads=3, context=512)
