import asyncio
import os
import sys

import pytest

from coterie._foundation.errors import ConfigError, ModelError
from coterie._providers import local
from coterie._providers.local import process
from tests.providers.local import rig, tiny


def stored(cache):
    return sorted(file.name for file in cache.rglob("*") if file.is_file() and file.name != "lock")


async def test_the_publishers_gguf_is_taken_and_then_needs_no_network(hub, model, cache, capfd):
    hub.repositories["acme/m"] = tiny.files()
    hub.repositories["acme/m-GGUF"] = {"m-f16.gguf": b"", "m-q4_k_m.gguf": model.read_bytes()}
    assert rig.chat(await local.start("acme/m")) == "hihihi"
    assert hub.downloads() == ["m-q4_k_m.gguf"]
    assert stored(cache) == ["m-q4_k_m.gguf", "ready.json"]
    out, err = capfd.readouterr()
    assert (out, err.partition(" (")[0]) == ("", "Downloading acme/m-GGUF/m-q4_k_m.gguf")
    # With telemetry on, the client would add what it has detected about its surroundings.
    assert {part.split("/")[0] for agent in hub.agents for part in agent.split("; ")} == {
        "unknown",
        "hf_hub",
        "python",
    }
    assert all("acme/m" in path for _, path in hub.requests)

    process.stop_all()
    hub.requests.clear()
    assert rig.chat(await local.start("acme/m")) == "hihihi"
    assert (hub.requests, *capfd.readouterr()) == ([], "", "")


@pytest.mark.parametrize("refused", ["acme/m-GGUF", "m.gguf"])
async def test_safetensors_are_converted_where_the_gguf_cannot_be_had(refused, hub, cache, capfd):
    hub.repositories |= {"acme/m": tiny.files(), "acme/m-GGUF": {"m.gguf": b""}}
    hub.refusals[refused] = 403, ""
    assert rig.chat(await local.start("acme/m")) == "hihihi"
    assert stored(cache) == ["model-Q8_0.gguf", "ready.json"]
    assert [line.partition(" (")[0] for line in capfd.readouterr().err.splitlines()] == [
        "Downloading acme/m/model.safetensors",
        "Converting acme/m to Q8_0",
        "  25%",
        "  50%",
        "  75%",
    ]


@pytest.mark.parametrize("name", ["acme/m:q8_0", "acme/m/big/m-Q8_0.gguf"])
async def test_a_name_picks_one_file_of_a_repository(name, hub, model):
    hub.repositories["acme/m"] = {"m-Q4_K_M.gguf": b"", "big/m-Q8_0.gguf": model.read_bytes()}
    await local.start(name)
    assert hub.downloads() == ["big/m-Q8_0.gguf"]


async def test_weights_in_the_hub_clients_cache_are_used_and_left_there(hub, model, tmp_path):
    hub.repositories["acme/m"] = files = {"m.gguf": model.read_bytes()}
    theirs = tiny.save(tmp_path / "hf/hub/models--acme--m/snapshots" / rig.COMMIT, files)
    assert rig.chat(await local.start("acme/m")) == "hihihi"
    assert (hub.downloads(), stored(theirs)) == ([], ["m.gguf"])


async def test_a_cached_file_that_was_cut_short_is_fetched_again(hub, model, cache):
    hub.repositories["acme/m"] = {"m.gguf": model.read_bytes()}
    await local.start("acme/m")
    process.stop_all()
    os.truncate(next(cache.rglob("m.gguf")), 100)
    assert rig.chat(await local.start("acme/m")) == "hihihi"


async def test_a_folder_is_converted_again_only_when_it_changes(tmp_path, capfd):
    folder = tiny.save(tmp_path / "m", tiny.files())
    seen = []
    for change in ({}, {}, tiny.files(max_position_embeddings=256)):
        endpoint = await local.start(str(tiny.save(folder, change)))
        seen.append((endpoint.context, "Converting" in capfd.readouterr().err))
        process.stop_all()
    assert seen == [(512, True), (512, False), (256, True)]
    assert stored(folder) == sorted(tiny.files())


@pytest.mark.parametrize(
    ("name", "kind", "complaint"),
    [
        ("acme/typo", ConfigError, "The hub does not have acme/typo"),
        ("acme/gated", ConfigError, "acme/gated is gated"),
        ("acme/qwen", ConfigError, "its architecture is Qwen2ForCausalLM"),
        ("acme/m:Q2_K", ConfigError, "only Q4_0 and Q8_0 can be made"),
        ("acme/m/m.gguf", ConfigError, "acme/m has no GGUF files"),
        ("acme/down", ModelError, r"Cannot download acme/down .*HTTP 503"),
    ],
)
async def test_a_model_that_cannot_be_had_fails_before_any_large_download(name, kind, complaint, hub, capfd):
    hub.repositories["acme/m"] = tiny.files()
    hub.repositories["acme/qwen"] = tiny.files(architectures=["Qwen2ForCausalLM"])
    hub.repositories["acme/gated"] = {"gated.gguf": b""}
    hub.refusals = {"gated.gguf": (403, "GatedRepo"), "acme/down": (503, "")}
    with pytest.raises(kind, match=complaint):
        await local.start(name)
    assert (hub.downloads(), *capfd.readouterr()) == ([], "", "")


async def test_a_download_that_is_not_gguf_is_not_kept(hub, cache):
    hub.repositories["acme/m"] = {"m.gguf": b"<html>Please sign in</html>"}
    with pytest.raises(ModelError, match="did not arrive as a GGUF file"):
        await local.start("acme/m")
    assert not {"m.gguf", "ready.json"} & set(stored(cache))


async def test_an_unreachable_hub_is_a_model_error(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=f"Cannot download acme/m from {hub.url} .* Check the connection"):
        await local.start("acme/m")


async def test_offline_mode_is_named_when_it_is_in_the_way():
    with pytest.raises(ModelError, match="Unset HF_HUB_OFFLINE"):
        await local.start("acme/m")


@pytest.mark.skipif(sys.platform == "win32", reason="sets a resource limit")
@pytest.mark.parametrize("stage", ["download", "conversion"])
async def test_a_full_disk_is_explained_and_leaves_no_partial_file(stage, hub, plant, cache, tmp_path):
    plant("sitecustomize", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99999, 99999))")
    plant("xllamacpp", "")
    hub.repositories["acme/m"] = tiny.files()
    with pytest.raises(ModelError, match=r"Cannot store the model in .* set COTERIE_CACHE"):
        await local.start("acme/m" if stage == "download" else str(tiny.save(tmp_path / "m", tiny.files())))
    assert not list(cache.rglob("*.incomplete"))


def test_concurrent_first_starts_download_and_convert_once(hub, program, cache):
    hub.repositories["acme/m"] = tiny.files()
    hub.flowing.clear()
    first = program("acme/m", "print(endpoint.context)")
    hub.stalled.wait()
    second = program("acme/m", "print(endpoint.context)")
    assert second.stderr.readline() == "Waiting for another process that is preparing acme/m\n"
    hub.flowing.set()
    assert (first.communicate()[0], *second.communicate()) == ("512\n", "512\n", "")
    assert hub.downloads() == ["model.safetensors"]
    assert stored(cache) == ["model-Q8_0.gguf", "ready.json"]


@rig.linux_only
@pytest.mark.parametrize(("stage", "downloads"), [("download", 2), ("conversion", 1)])
async def test_a_killed_first_start_is_finished_by_the_next(stage, downloads, hub, program, plant, cache):
    hub.repositories["acme/m"] = tiny.files()
    if stage == "download":
        hub.flowing.clear()
    plant("sitecustomize", "import gguf, time; gguf.quantize = lambda *_: time.sleep(999)")
    parent = program("acme/m")
    assert hub.stalled.wait()
    if stage == "conversion":
        rig.until(lambda: list(cache.glob("*/*/work/model.incomplete")))
    [child] = rig.children(parent.pid)
    parent.kill()
    rig.until(lambda: rig.has_ended(child))
    assert len(list(cache.rglob("*.incomplete"))) == 1

    plant("sitecustomize", "")
    hub.flowing.set()
    assert rig.chat(await local.start("acme/m")) == "hihihi"
    assert hub.downloads() == ["model.safetensors"] * downloads
    assert stored(cache) == ["model-Q8_0.gguf", "ready.json"]


async def test_partial_files_of_another_model_are_cleared_too(cache, tmp_path):
    tiny.save(cache / "models/other/work", {"model.incomplete": b"half"})
    await local.start(str(tiny.save(tmp_path / "m", tiny.files())))
    assert stored(cache) == ["model-Q8_0.gguf", "ready.json"]


async def test_cancelling_one_wait_returns_at_once_and_spares_the_others(hub, model):
    hub.repositories["acme/m"] = {"m.gguf": model.read_bytes()}
    hub.flowing.clear()
    impatient, patient = (asyncio.create_task(local.start("acme/m")) for _ in range(2))
    await asyncio.to_thread(hub.stalled.wait)
    impatient.cancel()
    with pytest.raises(asyncio.CancelledError):
        await impatient
    hub.flowing.set()
    assert rig.chat(await patient) == "hihihi"
    assert hub.downloads() == ["m.gguf"]


@rig.linux_only
def test_a_terminal_gets_a_bar_for_each_stage(hub, program, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    hub.repositories["acme/m"] = tiny.files()
    screen, terminal = os.openpty()
    parent = program("acme/m", stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as file, pytest.raises(OSError):  # The terminal's end of file.
        while True:
            shown += file.read(4096)
    download, conversion = shown.decode().split("Converting acme/m")
    assert "━" in download and "━" in conversion
    assert (parent.communicate()[0], parent.returncode) == ("", 0)


async def test_the_hubs_token_goes_with_every_request(hub, model, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    hub.repositories["acme/m"] = {"m.gguf": model.read_bytes()}
    await local.start("acme/m")
    assert hub.tokens == {"Bearer hf_made_up"}
