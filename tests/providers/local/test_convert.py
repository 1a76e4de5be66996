import shutil
from types import SimpleNamespace

import gguf
import pytest

from coterie._foundation.errors import ConfigError
from coterie._providers import local
from coterie._providers.local import convert
from coterie._providers.local.convert import Conversion
from tests.providers.local import rig, tiny


def converted(folder, files, quantisation=None):
    tiny.save(folder, files)
    return Conversion(folder, "acme/m", quantisation).write(sorted(folder.glob("*.safetensors")), folder)


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [("BF16", {}), ("F16", {"tie_word_embeddings": False}), ("F32", {"intermediate_size": 80})],
)
async def test_a_converted_model_predicts_what_the_original_does(dtype, changes, tmp_path):
    endpoint = await local.start(str(converted(tmp_path, tiny.files(dtype, **changes))))
    prompt = list(range(40, 60))
    _, reply = rig.post(
        endpoint, "/completion", {"prompt": prompt, "n_predict": 1, "n_probs": 50, "grammar": 'root ::= "a"'}
    )
    found = {top["id"]: top["logprob"] for top in reply["completion_probabilities"][0]["top_logprobs"]}
    expected = tiny.log_probabilities(tiny.CONFIG | changes, prompt)
    assert len(found) == 50
    assert found == pytest.approx({token: expected[token] for token in found}, abs=0.15)


async def test_the_tokeniser_keeps_its_merges_and_special_tokens(model):
    body = {"content": "<|im_start|>hi 12", "add_special": True}
    _, reply = rig.post(await local.start(str(model)), "/tokenize", body)
    assert [tiny.TOKENS[token] for token in reply["tokens"]] == ["<|im_start|>", "hi", "Ġ", "1", "2"]


@pytest.mark.parametrize(
    ("small", "asked", "made"), [(10**9, None, "Q8_0"), (1, None, "Q4_0"), (1, "q8_0", "Q8_0")]
)
def test_size_decides_the_quantisation_unless_one_is_named(small, asked, made, tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_SMALL_MODEL_PARAMETERS", small)
    reader = gguf.GGUFReader(converted(tmp_path, tiny.files(), asked))
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert types["blk.1.attn_q.weight"] == made
    assert (types["token_embd.weight"], types["output_norm.weight"]) == ("Q8_0", "F32")


def test_shards_convert_to_the_same_bytes_as_one_file(tmp_path):
    files, arrays = tiny.files(), list(tiny.tensors(tiny.CONFIG).items())
    whole = converted(tmp_path / "whole", files)
    del files["model.safetensors"]
    for n in (1, 2):
        files[f"model-0000{n}-of-00002.safetensors"] = tiny.safetensors(dict(arrays[n - 1 :: 2]))
    assert converted(tmp_path / "shards", files).read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "its architecture is Qwen2ForCausalLM"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "sets rope_scaling"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "sets rope_type"),
        ({"attention_bias": True}, "sets attention_bias"),
        ({"quantization_config": {"bits": 4}}, "sets quantization_config"),
        ({"tokeniser": tiny.TOKENISER | {"pre_tokenizer": None}}, "not of SmolLM's kind"),
        ({"template": None}, "no chat template"),
    ],
)
def test_what_would_convert_wrongly_is_refused_from_its_description(changes, reason, tmp_path):
    with pytest.raises(ConfigError, match=f"Cannot convert acme/m: .*{reason}.* Name a GGUF"):
        Conversion(tiny.save(tmp_path, tiny.files(**changes)), "acme/m")


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("config.json", b"{", "config.json is missing or is not JSON"),
        ("config.json", b"{}", "lacks 'model_type'"),
        ("model.safetensors", tiny.files()["model.safetensors"][:-1], "is cut short"),
        ("model.safetensors", tiny.files("I32")["model.safetensors"], "stored as I32"),
        ("model.safetensors", tiny.files(num_hidden_layers=1)["model.safetensors"], "has no tensor"),
        ("model.safetensors", tiny.files(num_hidden_layers=3)["model.safetensors"], "unknown tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_refused(file, content, reason, tmp_path):
    with pytest.raises(ConfigError, match=reason):
        converted(tmp_path, tiny.files() | {file: content})


def test_a_conversion_that_would_fill_the_disk_does_not_begin(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(OSError, match="1 MB of free space is needed"):
        converted(tmp_path, tiny.files())


@pytest.mark.model
@pytest.mark.timeout(900)
async def test_the_real_model_answers_a_question():
    endpoint = await local.start("HuggingFaceTB/SmolLM2-360M-Instruct")
    question = {"role": "user", "content": "What is the capital of France?"}
    body = {"messages": [question], "max_tokens": 30, "temperature": 0}
    [choice] = rig.post(endpoint, "/v1/chat/completions", body)[1]["choices"]
    assert "Paris" in choice["message"]["content"]
    assert (choice["finish_reason"], endpoint.context, endpoint.supports_tools) == ("stop", 8192, False)
