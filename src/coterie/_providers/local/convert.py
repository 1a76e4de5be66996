"""Convert safetensors to GGUF without PyTorch, for Llama models that have SmolLM's tokeniser.

A wrong conversion loads and then writes nonsense, so whatever is not known to be right is refused. The
functions here refuse a model by raising `ValueError`, which `Conversion` turns into a `ConfigError`.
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
from gguf import GGMLQuantizationType as TensorType
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from coterie._foundation.errors import ConfigError
from coterie._providers.local import cache, pipe

# The small files that describe a model, as opposed to holding its weights.
DESCRIPTION_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

# In a model with fewer parameters than this, four bits cost too much quality and save little.
_SMALL_MODEL_PARAMETERS = 400_000_000
# A tensor is quantised this many rows at a time, to bound the memory that it takes.
_ROWS_AT_A_TIME = 512
# Quantisation works on blocks of this many numbers.
_BLOCK_SIZE = 32
# How numpy reads each type of stored number. It has no BF16, so that is read as bits.
_NUMPY_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}

_EMBEDDING_TENSOR = "model.embed_tokens.weight"
_OUTPUT_TENSOR = "lm_head.weight"

# These settings change the arithmetic. Each has the one value that is converted, which is also its default.
_SUPPORTED_SETTINGS = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_interleaved": False,
    "quantization_config": None,
}

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]


class Conversion:
    """The conversion of one model. Making it reads only the description files, and `write` reads the weights.

    Args:
        folder: The folder that holds the description files.
        name: What to call the model in messages.
        quantisation: "Q4_0" or "Q8_0". By default it depends on the model's size.

    Raises:
        ConfigError: If the model cannot be converted.
    """

    def __init__(self, folder: Path, name: str, quantisation: str | None = None) -> None:
        self._name = name
        self._writer = gguf.GGUFWriter(None, "llama")
        with self._as_config_error():
            config = _read_json(folder / "config.json")
            _check_architecture(config)
            self._head_size = _head_size(config)
            self._shapes = _expected_shapes(config)
            self._gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
            self._quantisation = _choose_quantisation(quantisation, self._shapes)

            self._writer.add_name(Path(name).name)
            self._writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{self._quantisation.name}"])
            self._writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            _add_architecture(self._writer, config)
            _add_tokeniser(self._writer, folder, config["vocab_size"])

    def write(self, weight_files: list[Path], folder: Path) -> Path:
        """Convert the weights, and return the GGUF file that this makes in `folder`."""
        with self._as_config_error():
            tensors = self._open_tensors(weight_files)
        total_bytes = self._declare_tensors()
        if total_bytes > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, f"{math.ceil(total_bytes / 1e6)} MB of free space is needed")

        partial_file = folder / f"model{cache.PARTIAL_SUFFIX}"
        reporter = pipe.ProgressReporter(f"Converting {self._name} to {self._quantisation.name}", total_bytes)
        written_bytes = 0
        with closing(self._writer) as writer:
            writer.write_header_to_file(partial_file)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name in self._shapes:
                data = self._quantise(name, tensors[name])
                writer.write_tensor_data(data)
                written_bytes += data.nbytes
                reporter.report(written_bytes)
        return partial_file.replace(folder / f"model-{self._quantisation.name}.gguf")

    @contextmanager
    def _as_config_error(self) -> Iterator[None]:
        """Raise a refusal, or any failure to read a malformed description, as a `ConfigError`."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
            reason = f"its description lacks {error}" if isinstance(error, KeyError) else error
            raise ConfigError(
                f"Cannot convert {self._name}: {reason}. Name a GGUF file or repository of this model."
            ) from None

    def _open_tensors(self, weight_files: list[Path]) -> dict[str, LocalTensor]:
        """Return the tensors in the files, after checking that they are exactly what the model needs."""
        tensors: dict[str, LocalTensor] = {}
        for file in weight_files:
            tensors.update(SafetensorsLocal(file).tensors)

        for name in tensors.keys() - self._shapes.keys():
            can_be_derived = name == _OUTPUT_TENSOR or name.endswith(".inv_freq")
            if not can_be_derived:
                raise ValueError(f"it has the unknown tensor {name}")
        for name, shape in self._shapes.items():
            tensor = tensors.get(name)
            if tensor is None or tensor.shape != shape:
                raise ValueError(f"it has no tensor {name} of shape {shape}")
            if tensor.dtype not in _NUMPY_TYPES:
                raise ValueError(f"its weights are stored as {tensor.dtype}")
            span = tensor.data_range
            if span.offset + span.size > span.filename.stat().st_size:
                raise ValueError(f"{span.filename} is cut short")
        return tensors

    def _declare_tensors(self) -> int:
        """Tell the writer of every tensor that is to come, and return their total size in bytes."""
        total_bytes = 0
        for name, shape in self._shapes.items():
            tensor_type = self._type_of(name)
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, tensor_type))
            gguf_name = self._gguf_names.get_name(name, try_suffixes=(".weight",))
            assert gguf_name
            self._writer.add_tensor_info(gguf_name, shape, np.dtype(np.float32), size, raw_dtype=tensor_type)
            total_bytes += size
        return total_bytes

    def _type_of(self, name: str) -> TensorType:
        """Return the type in which a tensor is written."""
        shape = self._shapes[name]
        if len(shape) == 1:
            return TensorType.F32
        if shape[1] % _BLOCK_SIZE:
            return TensorType.F16
        if name in (_EMBEDDING_TENSOR, _OUTPUT_TENSOR):
            return TensorType.Q8_0
        return self._quantisation

    def _quantise(self, name: str, tensor: LocalTensor) -> NDArray[Any]:
        span = tensor.data_range
        rows: NDArray[Any] = np.memmap(
            span.filename, _NUMPY_TYPES[tensor.dtype], "r", span.offset, tensor.shape
        )
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            rows = _interleave_head_halves(rows, self._head_size)
        pieces = []
        for first_row in range(0, len(rows), _ROWS_AT_A_TIME):
            piece = np.asarray(rows[first_row : first_row + _ROWS_AT_A_TIME])
            if tensor.dtype == "BF16":  # A BF16 is the upper half of a float32.
                piece = (piece.astype(np.uint32) << 16).view(np.float32)
            pieces.append(gguf.quantize(piece.astype(np.float32, copy=False), self._type_of(name)))
        return np.concatenate(pieces)


def _interleave_head_halves(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Reorder the rows of each attention head for llama.cpp's rotary embedding.

    Transformers rotates row i of a head with row i + head_size / 2, but llama.cpp rotates neighbours.
    """
    halves = rows.reshape(-1, 2, head_size // 2, rows.shape[1])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise ValueError(f"its {file.name} is missing or is not JSON") from None


def _check_architecture(config: Config) -> None:
    architectures = config.get("architectures") or [config["model_type"]]
    if architectures[0] not in ("LlamaForCausalLM", "llama"):
        raise ValueError(f"its architecture is {architectures[0]}, and only LlamaForCausalLM is converted")
    for setting, supported in _SUPPORTED_SETTINGS.items():
        if config.get(setting, supported) != supported:
            raise ValueError(f"its config.json sets {setting}, which is not converted")
    rope_parameters = config.get("rope_parameters") or {}
    if rope_parameters.get("rope_type", "default") != "default":
        raise ValueError("its config.json sets rope_type, which is not converted")


def _choose_quantisation(requested: str | None, shapes: Shapes) -> TensorType:
    parameters = sum(math.prod(shape) for shape in shapes.values())
    if not requested:
        return TensorType.Q8_0 if parameters < _SMALL_MODEL_PARAMETERS else TensorType.Q4_0
    if requested.upper() not in ("Q4_0", "Q8_0"):
        raise ValueError(f"only Q4_0 and Q8_0 can be made, not {requested}")
    return TensorType[requested.upper()]


def _head_size(config: Config) -> int:
    size: int = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return size


def _key_value_heads(config: Config) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _expected_shapes(config: Config) -> Shapes:
    """Return the shape of every tensor that the model must have, in the order in which they are written."""
    hidden_size = config["hidden_size"]
    intermediate_size = config["intermediate_size"]
    vocabulary_size = config["vocab_size"]
    query_size = _head_size(config) * config["num_attention_heads"]
    key_value_size = _head_size(config) * _key_value_heads(config)
    layer_shapes = {
        "input_layernorm": (hidden_size,),
        "self_attn.q_proj": (query_size, hidden_size),
        "self_attn.k_proj": (key_value_size, hidden_size),
        "self_attn.v_proj": (key_value_size, hidden_size),
        "self_attn.o_proj": (hidden_size, query_size),
        "post_attention_layernorm": (hidden_size,),
        "mlp.gate_proj": (intermediate_size, hidden_size),
        "mlp.up_proj": (intermediate_size, hidden_size),
        "mlp.down_proj": (hidden_size, intermediate_size),
    }

    shapes: Shapes = {_EMBEDDING_TENSOR: (vocabulary_size, hidden_size), "model.norm.weight": (hidden_size,)}
    for layer in range(config["num_hidden_layers"]):
        for name, shape in layer_shapes.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
    if not config.get("tie_word_embeddings"):
        shapes[_OUTPUT_TENSOR] = (vocabulary_size, hidden_size)
    return shapes


def _add_architecture(writer: gguf.GGUFWriter, config: Config) -> None:
    head_size = _head_size(config)
    # Transformers 5 nests the rotary settings, which earlier versions keep at the top level.
    rope_settings = config | (config.get("rope_parameters") or {})
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_value_heads(config))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope_settings.get("rope_theta", 10000))


def _add_tokeniser(writer: gguf.GGUFWriter, folder: Path, vocabulary_size: int) -> None:
    tokeniser = _read_json(folder / "tokenizer.json")
    if not _splits_like_smollm(tokeniser):
        raise ValueError("its tokeniser is not of SmolLM's kind, the only one that is converted")

    # The embeddings may have more rows than there are tokens, so every place starts as padding.
    texts = [f"[PAD{index}]" for index in range(vocabulary_size)]
    token_types = [gguf.TokenType.UNUSED] * vocabulary_size
    for text, index in tokeniser["model"]["vocab"].items():
        texts[index] = text
        token_types[index] = gguf.TokenType.NORMAL
    for added in tokeniser.get("added_tokens", ()):
        token_type = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        texts[added["id"]] = added["content"]
        token_types[added["id"]] = token_type

    special_vocabulary = gguf.SpecialVocab(folder, load_merges=True, n_vocab=vocabulary_size)
    if not special_vocabulary.chat_template:
        raise ValueError("it has no chat template, so it is probably not an instruction-tuned model")
    special_vocabulary.add_special_token.setdefault("bos", False)

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types(token_types)
    special_vocabulary.add_to_gguf(writer, quiet=True)


def _splits_like_smollm(tokeniser: dict[str, Any]) -> bool:
    """Return whether a tokeniser splits text by the rules that llama.cpp has built in as "smollm".

    llama.cpp does not read such rules from the file, so no other tokeniser can be converted.
    """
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
