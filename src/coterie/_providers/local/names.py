"""Read what follows `local:`, and choose which files of a folder or a repository it means.

models/small.gguf        a GGUF file
models/small[:Q8_0]      a folder of GGUF files or of safetensors, perhaps with a quantisation
owner/repo[:Q8_0]        a repository on the Hugging Face hub, perhaps with a quantisation
owner/repo/file.gguf     one file of such a repository
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Four bits come first, because on a CPU generation slows in step with the size of the file.
_PREFERRED_QUANTISATIONS = (
    "Q4_K_M",
    "Q4_K_S",
    "Q4_0",
    "IQ4_XS",
    "Q5_K_M",
    "Q5_K_S",
    "Q5_0",
    "Q6_K",
    "Q8_0",
    "F16",
    "BF16",
)

_HUB_WORD = r"\w(?:[\w.-]{0,94}\w)?"
_GGUF_PATH = r"(?:\w[^/\\:]*/)*\w[^/\\:]*\.(?i:gguf)"
_QUANTISATION = r"[\w-]+"
_HUB_NAME = re.compile(
    rf"(?P<id>{_HUB_WORD}/{_HUB_WORD})(?:/(?P<file>{_GGUF_PATH})|:(?P<quantisation>{_QUANTISATION}))?",
    re.ASCII,
)
# A large model is split into shards, with names such as "model-00001-of-00003.gguf".
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-(?P<count>\d{5})(?=\.gguf$)", re.IGNORECASE)
# Vision projectors and importance matrices are GGUF files too, but are not models.
_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf", re.IGNORECASE)
_SAFETENSORS_NAME = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_GGUF_MAGIC = b"GGUF"


@dataclass(frozen=True)
class ModelFolder:
    """A folder of safetensors, to be converted. `variant` is the quantisation that was asked for."""

    path: Path
    variant: str | None = None

    def file_names(self) -> list[str]:
        return sorted(file.name for file in self.path.iterdir() if file.is_file())


@dataclass(frozen=True)
class Repository:
    """A repository on the hub. `variant` is the quantisation, or the GGUF file, that was asked for."""

    id: str
    variant: str | None = None


# Where a model's weights are. A `Path` is a GGUF file that is ready to load.
ModelSource = Path | ModelFolder | Repository


def parse_name(name: str) -> ModelSource:
    """Return what a name stands for, without using the network. What is on disk wins over the hub.

    Raises:
        ConfigError: If the name cannot be a model's, or what it names on disk is no model.
    """
    try:
        return _find_on_disk(name) or _parse_hub_name(name)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"Cannot read the local model {name!r}: {error}") from None


def _find_on_disk(name: str) -> Path | ModelFolder | None:
    if not name.strip():
        return None
    path = _absolute(name)
    if path.is_file():
        return _checked_first_shard(path)
    folder = _find_folder(name)
    if folder is None:
        return None

    files = folder.file_names()
    shards = choose_gguf(files, folder.variant, str(folder.path))
    if shards:
        return _checked_first_shard(folder.path / shards[0])
    choose_safetensors(files, str(folder.path))  # This raises if there is nothing to convert.
    return folder


def _find_folder(name: str) -> ModelFolder | None:
    """Return the folder that a name gives, with or without a quantisation after a colon."""
    if _absolute(name).is_dir():
        return ModelFolder(_absolute(name))
    path, _, quantisation = name.rpartition(":")
    if path and re.fullmatch(_QUANTISATION, quantisation) and _absolute(path).is_dir():
        return ModelFolder(_absolute(path), quantisation)
    return None


def _parse_hub_name(name: str) -> Repository:
    match = _HUB_NAME.fullmatch(name)
    if _is_meant_as_a_path(name, match):
        raise ConfigError(
            f"There is no model at {_absolute(name)}. Correct the path, or name a hub repository."
        )
    if not match or "--" in match["id"] or ".." in match["id"]:
        raise ConfigError(
            f"{name!r} is not a local model. Give the path of a GGUF file or a folder, "
            "or a hub repository as owner/repo, owner/repo:Q8_0 or owner/repo/file.gguf."
        )
    return Repository(match["id"], match["file"] or match["quantisation"])


def _is_meant_as_a_path(name: str, hub_match: re.Match[str] | None) -> bool:
    """Return whether a name that is not on disk is a mistyped path, and not a name on the hub."""
    if "://" in name:
        return False
    if not name.lower().endswith(".gguf"):
        return name.startswith((".", "~")) or Path(name).is_absolute()
    if hub_match and hub_match["file"]:
        # "models/small/a.gguf" could be either. It is a path if the folder "models/small" exists.
        return Path(hub_match["id"]).is_dir()
    return True


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


def _checked_first_shard(path: Path) -> Path:
    """Check every shard of the model that a file belongs to. Return the first, which llama.cpp is given."""
    shards = [path.with_name(name) for name in _all_shards(path.name)]
    for shard in shards:
        if not is_gguf(shard):
            raise ConfigError(f"{shard} is not a GGUF file. Name one, or a folder that holds safetensors.")
    return shards[0]


def is_gguf(path: Path) -> bool:
    """Return whether a file begins as a GGUF file does."""
    with path.open("rb") as file:
        return file.read(len(_GGUF_MAGIC)) == _GGUF_MAGIC


def _all_shards(file: str) -> list[str]:
    """Return the names of all the shards of a model, given that of any one."""
    match = _SHARD_SUFFIX.search(file)
    count = int(match["count"]) if match else 0
    if count == 0:
        return [file]
    return [_SHARD_SUFFIX.sub(f"-{number:05}-of-{count:05}", file) for number in range(1, count + 1)]


def choose_gguf(files: Iterable[str], variant: str | None, location: str) -> list[str]:
    """Return the shards of the GGUF model to run, or an empty list if there is no such model among the files.

    Args:
        files: The names of the files in a folder or a repository.
        variant: The quantisation or the file that was asked for, if any.
        location: What to call the folder or the repository in an error.

    Raises:
        ConfigError: If there are GGUF models but `variant` matches none, or if none of several stands out.
    """
    gguf_files = [file for file in files if file.lower().endswith(".gguf")]
    if variant in gguf_files:
        return _all_shards(variant)

    first_shards = {_all_shards(file)[0] for file in gguf_files if not _NOT_A_MODEL.search(file)}
    models = sorted(first_shards, key=lambda file: (len(file), file))
    if not models:
        return []
    quantisations = (variant,) if variant else _PREFERRED_QUANTISATIONS
    for quantisation in quantisations:
        for model in models:
            if re.search(rf"(^|[-._/]){re.escape(quantisation)}[-./]", model, re.IGNORECASE):
                return _all_shards(model)

    if variant:
        raise ConfigError(f"{location} has no GGUF file for {variant!r}. {did_you_mean(variant, models)}")
    if len(models) > 1:
        raise ConfigError(
            f"{location} has several GGUF files, so add /FILE to its name. {did_you_mean('', models)}"
        )
    return _all_shards(models[0])


def choose_safetensors(files: Iterable[str], location: str) -> list[str]:
    """Return the names of the safetensors files that hold the weights. Raises `ConfigError` if none do."""
    weight_files = sorted(file for file in files if _SAFETENSORS_NAME.fullmatch(file))
    if not weight_files:
        raise ConfigError(
            f"{location} holds neither a GGUF file nor model.safetensors. Name a model that does."
        )
    return weight_files
