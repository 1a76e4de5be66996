"""What may follow `local:`, and which file of a repository or folder it means."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Four bits first: on a CPU, generation slows in step with the size of the file.
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "BF16")
_WORD = r"\w(?:[\w.-]{0,94}\w)?"
_ON_HUB = re.compile(rf"({_WORD}/{_WORD})(?:/((?:\w[^/\\:]*/)*\w[^/\\:]*\.(?i:gguf))|:([\w-]+))?", re.ASCII)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_SAFETENSORS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


@dataclass(frozen=True)
class Folder:
    path: Path
    pick: str | None = None  # A quantisation.

    def files(self) -> list[str]:
        return sorted(file.name for file in self.path.iterdir() if file.is_file())


@dataclass(frozen=True)
class Repository:
    id: str
    pick: str | None = None  # A quantisation, or the path of a GGUF file.


def parse(name: str) -> Path | Folder | Repository:
    """Say what `name` stands for, without the network. What is on disk wins. Raises `ConfigError`."""
    try:
        return _on_disk(name) or _on_hub(name)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"Cannot read the local model {name!r}: {error}") from None


def _on_disk(name: str) -> Path | Folder | None:
    if not name.strip():
        return None
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return _whole(path)
    stem, _, pick = name.rpartition(":")
    if path.is_dir():
        folder = Folder(path)
    elif stem and re.fullmatch(r"[\w-]+", pick) and Path(stem).expanduser().is_dir():
        folder = Folder(Path(stem).expanduser().absolute(), pick)
    else:
        return None
    files = folder.files()
    if chosen := choose_gguf(files, folder.pick, str(folder.path)):
        return _whole(folder.path / chosen[0])
    choose_safetensors(files, str(folder.path))
    return folder


def _on_hub(name: str) -> Repository:
    found = _ON_HUB.fullmatch(name)
    if name.lower().endswith(".gguf"):
        # "models/small/a.gguf" could be either. It is a mistyped path if "models/small" is here.
        is_path = not (found and found[2]) or Path(found[1]).is_dir()
    else:
        is_path = name.startswith((".", "~")) or Path(name).is_absolute()
    if is_path and "://" not in name:
        path = Path(name).expanduser().absolute()
        raise ConfigError(f"There is no model at {path}. Correct the path, or name a hub repository.")
    if not found or "--" in found[1] or ".." in found[1]:
        raise ConfigError(
            f"{name!r} is not a local model. Give the path of a GGUF file or a folder, "
            "or a hub repository as owner/repo, owner/repo:Q8_0 or owner/repo/file.gguf."
        )
    return Repository(found[1], found[2] or found[3])


def _whole(path: Path) -> Path:
    parts = [path.with_name(name) for name in _shards(path.name)]
    for part in parts:
        if not is_gguf(part):
            raise ConfigError(f"{part} is not a GGUF file. Name one, or a folder that holds safetensors.")
    return parts[0]


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def _shards(file: str) -> list[str]:
    found = _SHARD.search(file)
    if not found:
        return [file]
    return [_SHARD.sub(f"-{n:05}-of-{found[2]}", file) for n in range(1, int(found[2]) + 1)] or [file]


def choose_gguf(files: Iterable[str], pick: str | None, where: str) -> list[str]:
    """The parts of the GGUF model to run, or none if there is no GGUF model among `files`.

    Raises `ConfigError` if there are some but `pick` matches none, or if none stands out.
    """
    ggufs = [file for file in files if file.lower().endswith(".gguf")]
    if pick in ggufs:
        return _shards(pick)
    # Vision projectors and importance matrices are GGUF files too, but not models.
    firsts = {_shards(f)[0] for f in ggufs if not re.search(r"mmproj|imatrix\.gguf", f, re.IGNORECASE)}
    models = sorted(firsts, key=lambda file: (len(file), file))
    if not models:
        return []
    for wanted in [pick] if pick else _PREFERRED:
        for file in models:
            if re.search(rf"(^|[-._/]){re.escape(wanted)}[-./]", file, re.IGNORECASE):
                return _shards(file)
    if pick:
        raise ConfigError(f"{where} has no GGUF file for {pick!r}. {did_you_mean(pick, models)}")
    if len(models) > 1:
        raise ConfigError(
            f"{where} has several GGUF files, so add /FILE to its name. {did_you_mean('', models)}"
        )
    return _shards(models[0])


def choose_safetensors(files: Iterable[str], where: str) -> list[str]:
    """The files that hold the weights. Raises `ConfigError` if there are none."""
    if found := sorted(file for file in files if _SAFETENSORS.fullmatch(file)):
        return found
    raise ConfigError(f"{where} holds neither a GGUF file nor model.safetensors. Name a model that does.")
