"""Safetensors to GGUF without PyTorch, for Llama models with SmolLM's tokeniser.

A wrong conversion loads and then writes nonsense, so whatever is not known to be right is refused.
"""

import errno
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from coterie._foundation.errors import ConfigError
from coterie._providers.local import cache, pipe

DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

_SMALL = 400_000_000  # Parameters. Below this, four bits cost too much quality and save little.
_ROWS = 512  # Quantised at a time, to bound memory.
_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_EMBEDDINGS, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
# Settings that change the arithmetic, each with the one value that is converted. Absent means that value.
_PLAIN = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_interleaved": False,
    "quantization_config": None,
}


class Conversion:
    """Reads the small files that describe a model. Raises `ConfigError` if it cannot be converted."""

    def __init__(self, folder: Path, name: str, quantisation: str | None = None) -> None:
        self._name = name
        self._writer = gguf.GGUFWriter(None, "llama")
        with self._refusing():
            config = _read(folder / "config.json")
            _check_architecture(config)
            self._head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            self._shapes = _shapes(config, self._head)
            self._names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
            small = sum(map(math.prod, self._shapes.values())) < _SMALL
            wanted = (quantisation or ("Q8_0" if small else "Q4_0")).upper()
            if wanted not in ("Q4_0", "Q8_0"):
                raise ValueError(f"only Q4_0 and Q8_0 can be made, not {quantisation}")
            self._type = Type[wanted]
            self._writer.add_name(Path(name).name)
            self._writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{wanted}"])
            self._writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            _add_architecture(self._writer, config, self._head)
            _add_tokeniser(self._writer, folder, config["vocab_size"])

    def write(self, files: list[Path], folder: Path) -> Path:
        """Convert the weights in `files`, and return the GGUF file made in `folder`."""
        with self._refusing():
            tensors = self._tensors(files)
        size = 0
        for name, shape in self._shapes.items():
            kind = self._type_of(name)
            count = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
            target = self._names.get_name(name, try_suffixes=(".weight",))
            assert target
            self._writer.add_tensor_info(target, shape, np.dtype(np.float32), count, raw_dtype=kind)
            size += count
        if size > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, f"{math.ceil(size / 1e6)} MB of free space is needed")

        partial = folder / f"model{cache.PARTIAL}"
        meter, done = pipe.Meter(f"Converting {self._name} to {self._type.name}", size), 0
        with closing(self._writer) as writer:
            writer.write_header_to_file(partial)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name in self._shapes:
                data = self._quantise(name, tensors[name])
                writer.write_tensor_data(data)
                meter.reach(done := done + data.nbytes)
        return partial.replace(folder / f"model-{self._type.name}.gguf")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
            reason = f"its description lacks {error}" if isinstance(error, KeyError) else error
            raise ConfigError(
                f"Cannot convert {self._name}: {reason}. Name a GGUF file or repository of this model."
            ) from None

    def _tensors(self, files: list[Path]) -> dict[str, LocalTensor]:
        tensors = {name: tensor for file in files for name, tensor in SafetensorsLocal(file).tensors.items()}
        for name in tensors.keys() - self._shapes.keys():
            if name != _OUTPUT and not name.endswith(".inv_freq"):  # Both can be derived.
                raise ValueError(f"it has the unknown tensor {name}")
        for name, shape in self._shapes.items():
            tensor = tensors.get(name)
            if tensor is None or tensor.shape != shape:
                raise ValueError(f"it has no tensor {name} of shape {shape}")
            if tensor.dtype not in _STORED:
                raise ValueError(f"its weights are stored as {tensor.dtype}")
            span = tensor.data_range
            if span.offset + span.size > span.filename.stat().st_size:
                raise ValueError(f"{span.filename} is cut short")
        return tensors

    def _type_of(self, name: str) -> Type:
        shape = self._shapes[name]
        if len(shape) == 1:
            return Type.F32
        if shape[1] % 32:  # Quantisation works on blocks of 32.
            return Type.F16
        return Type.Q8_0 if name in (_EMBEDDINGS, _OUTPUT) else self._type

    def _quantise(self, name: str, tensor: LocalTensor) -> NDArray[Any]:
        span = tensor.data_range
        rows: NDArray[Any] = np.memmap(span.filename, _STORED[tensor.dtype], "r", span.offset, tensor.shape)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates row i of a head with row i + d/2. llama.cpp rotates neighbours.
            rows = rows.reshape(-1, 2, self._head // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
        pieces = []
        for first in range(0, len(rows), _ROWS):
            piece = np.asarray(rows[first : first + _ROWS])
            if tensor.dtype == "BF16":  # The upper half of a float32. numpy has no such type.
                piece = (piece.astype(np.uint32) << 16).view(np.float32)
            pieces.append(gguf.quantize(piece.astype(np.float32, copy=False), self._type_of(name)))
        return np.concatenate(pieces)


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise ValueError(f"its {file.name} is missing or is not JSON") from None


def _check_architecture(config: dict[str, Any]) -> None:
    architecture = (config.get("architectures") or [config["model_type"]])[0]
    if architecture not in ("LlamaForCausalLM", "llama"):
        raise ValueError(f"its architecture is {architecture}, and only LlamaForCausalLM is converted")
    for setting, plain in _PLAIN.items():
        if config.get(setting, plain) != plain:
            raise ValueError(f"its config.json sets {setting}, which is not converted")
    if (config.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        raise ValueError("its config.json sets rope_type, which is not converted")


def _shapes(config: dict[str, Any], head: int) -> dict[str, tuple[int, ...]]:
    """Every tensor that the model must have."""
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = head * config["num_attention_heads"], head * _key_heads(config)
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {_EMBEDDINGS: (vocabulary, width), "model.norm.weight": (width,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    if not config.get("tie_word_embeddings"):
        shapes[_OUTPUT] = (vocabulary, width)
    return shapes


def _key_heads(config: dict[str, Any]) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any], head: int) -> None:
    rope = config | (config.get("rope_parameters") or {})  # Transformers 5 nests it.
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(rope.get("rope_theta", 10000))


def _add_tokeniser(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokeniser = _read(folder / "tokenizer.json")
    if not _splits_like_smollm(tokeniser):
        raise ValueError("its tokeniser is not of SmolLM's kind, the only one that is converted")
    # The embeddings may have more rows than there are tokens.
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokeniser["model"]["vocab"].items():
        tokens[index] = text, gguf.TokenType.NORMAL
    for added in tokeniser.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    if not special.chat_template:
        raise ValueError("it has no chat template, so it is probably not an instruction-tuned model")
    special.add_special_token.setdefault("bos", False)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    special.add_to_gguf(writer, quiet=True)


def _splits_like_smollm(tokeniser: dict[str, Any]) -> bool:
    # llama.cpp does not read these rules from the file. It has them built in, under the name "smollm".
    match tokeniser:
        case {
            "model": {"type": "BPE"} as model,
            "pre_tokenizer": {
                "pretokenizers": [
                    {"type": "Digits", "individual_digits": True},
                    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
                ]
            },
        }:
            return not (tokeniser.get("normalizer") or model.get("ignore_merges"))
    return False
