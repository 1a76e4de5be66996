"""Get a model's weights as a GGUF file on disk, by downloading or converting them if need be.

`hub` and `convert` are slow to import. They are imported where they are used, which the start of a cached
model never reaches.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from coterie._foundation.errors import ConfigError, ModelError
from coterie._providers.local import cache
from coterie._providers.local.names import (
    ModelFolder,
    ModelSource,
    Repository,
    choose_gguf,
    choose_safetensors,
    is_gguf,
)

if TYPE_CHECKING:
    from coterie._providers.local.hub import Snapshot


def obtain_gguf(source: ModelSource, cache_root: Path) -> Path:
    """Return the GGUF file for a model. One that has to be downloaded or converted is kept in the cache."""
    if isinstance(source, Path):
        return source
    suffix = f":{source.variant}" if source.variant else ""
    try:
        if isinstance(source, Repository):
            return cache.get_or_build(cache_root, source.id + suffix, partial(_build_from_hub, source))
        name = f"{source.path.resolve()}{suffix}"
        return cache.get_or_build(cache_root, name, partial(_build_from_folder, source), _stamp_of(source))
    except OSError as error:
        raise ModelError(
            f"Cannot store the model in {cache_root} ({error}). "
            "Free some space there, or set COTERIE_CACHE to another folder."
        ) from None


def _stamp_of(folder: ModelFolder) -> str:
    """Return a text that changes whenever a file that the conversion reads does."""
    entries = []
    for name in folder.file_names():
        if name.endswith((".safetensors", ".json", ".jinja")):
            stat = (folder.path / name).stat()
            entries.append(f"{name}:{stat.st_size}:{stat.st_mtime_ns}")
    return " ".join(entries)


def _build_from_folder(folder: ModelFolder, work_folder: Path) -> list[Path]:
    from coterie._providers.local.convert import Conversion

    location = str(folder.path)
    weight_files = [folder.path / name for name in choose_safetensors(folder.file_names(), location)]
    conversion = Conversion(folder.path, location, folder.variant)
    return [conversion.write(weight_files, work_folder)]


def _build_from_hub(repository: Repository, work_folder: Path) -> list[Path]:
    """Download the repository's own GGUF, or else its publisher's. Failing both, convert its safetensors."""
    from coterie._providers.local.hub import Snapshot, is_in_hub_cache

    try:
        snapshot = Snapshot(repository.id, work_folder)
    except ModelError:
        # The hub is out of reach, and its client's cache may hold only the publisher's GGUF repository.
        if not is_in_hub_cache(f"{repository.id}-GGUF"):
            raise
        snapshot = Snapshot(f"{repository.id}-GGUF", work_folder)
    shards = _download_gguf(snapshot, repository.variant, work_folder)
    if shards:
        return shards
    if repository.variant and repository.variant.lower().endswith(".gguf"):
        raise ConfigError(f"{snapshot.id} has no GGUF files. Leave {repository.variant} out of the name.")
    weight_names = choose_safetensors(snapshot.files, snapshot.id)

    with suppress(ConfigError, ModelError):  # Most publishers have no such repository.
        gguf_snapshot = Snapshot(f"{repository.id}-GGUF", work_folder)
        shards = _download_gguf(gguf_snapshot, repository.variant, work_folder)
        if shards:
            return shards

    return [_download_and_convert(snapshot, weight_names, repository.variant, work_folder)]


def _download_gguf(snapshot: Snapshot, variant: str | None, work_folder: Path) -> list[Path]:
    """Download the shards of a repository's GGUF model. The list is empty if it has none."""
    names = choose_gguf(snapshot.files, variant, snapshot.id)
    shards = [snapshot.fetch_weights(name) for name in names]
    if all(is_gguf(shard) for shard in shards):
        return shards
    for shard in shards:
        if shard.is_relative_to(work_folder):  # A file in the hub client's cache is not ours to delete.
            shard.unlink()
    raise ModelError(f"{snapshot.id}/{names[0]} did not arrive as a GGUF file. Pick another file.")


def _download_and_convert(
    snapshot: Snapshot, weight_names: list[str], quantisation: str | None, work_folder: Path
) -> Path:
    from coterie._providers.local.convert import DESCRIPTION_FILES, Conversion

    for name in DESCRIPTION_FILES:
        if name in snapshot.files:
            snapshot.fetch(name)
    # A model that cannot be converted is refused here, before its weights are downloaded.
    conversion = Conversion(snapshot.folder, snapshot.id, quantisation)
    weight_files = [snapshot.fetch_weights(name) for name in weight_names]
    return conversion.write(weight_files, work_folder)
