"""A Llama model with random weights, small enough to convert and load in a moment."""

import json
from pathlib import Path

import numpy as np
from gguf.vocab import bytes_to_unicode

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*SPECIAL, *bytes_to_unicode().values(), "hi"]
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "tie_word_embeddings": True,
    "vocab_size": 264,
}
TOKENISER = {
    "added_tokens": [{"id": i, "content": text, "special": True} for i, text in enumerate(SPECIAL)],
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ],
    },
    "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(TOKENS)}, "merges": [["h", "i"]]},
}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tensors(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for index in range(config["num_hidden_layers"]):
        layer = {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, width),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        f"{name}.weight": random.normal(len(shape) == 1, 0.1, shape).astype("<f4")
        for name, shape in shapes.items()
    }


def safetensors(arrays, dtype="BF16"):
    header, data = {}, b""
    for name, array in arrays.items():
        stored = {"BF16": (array.view("<u4") >> 16).astype("<u2"), "F16": array.astype("<f2")}
        raw = stored.get(dtype, array).tobytes()
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data + raw)]}
        data += raw
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def files(dtype="BF16", template=TEMPLATE, tokeniser=TOKENISER, **changes):
    """The contents of a repository. `changes` go into config.json."""
    config = CONFIG | changes
    special = {"bos_token": SPECIAL[1], "eos_token": SPECIAL[2], "chat_template": template}
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokeniser).encode(),
        "tokenizer_config.json": json.dumps(special).encode(),
        "model.safetensors": safetensors(tensors(config), dtype),
    }


def save(folder: Path, contents) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


def log_probabilities(config, tokens):
    """The next token's, worked out as Transformers defines the model, and with none of Coterie's code."""
    weights = tensors(config)
    heads, count = config["num_attention_heads"], len(tokens)
    size = config["hidden_size"] // heads
    angles = np.outer(np.arange(count), config["rope_theta"] ** (-np.arange(0, size, 2) / size))
    cos, sin = np.tile(np.cos(angles), 2), np.tile(np.sin(angles), 2)

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def split(x):
        x = x.reshape(count, -1, size).swapaxes(0, 1)
        return x.repeat(heads // len(x), axis=0)

    def rotate(x):
        return x * cos + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    x = weights["model.embed_tokens.weight"][tokens]
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (split(linear(h, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / size**0.5))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)
        x = x + linear(mixed, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    output = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    logits = linear(norm(x, "model.norm"), output)[-1]
    return logits - np.log(np.exp(logits).sum())
