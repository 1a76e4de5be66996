"""From a model's name to a GGUF file on disk."""

from contextlib import suppress
from pathlib import Path

from coterie._foundation.errors import ConfigError, ModelError
from coterie._providers.local import cache
from coterie._providers.local.names import Folder, Repository, choose_gguf, choose_safetensors, is_gguf

# `hub` and `convert` are imported where they are used, which a cached start never reaches.


def obtain(source: Path | Folder | Repository, root: Path) -> Path:
    """The GGUF file for `source`, downloaded or converted into the cache at `root` if need be."""
    if isinstance(source, Path):
        return source
    pick = f":{source.pick}" if source.pick else ""
    try:
        if isinstance(source, Repository):
            return cache.get(root, source.id + pick, lambda work: _from_hub(source, work))
        name = f"{source.path.resolve()}{pick}"
        return cache.get(root, name, lambda work: _from_folder(source, work), _stamp(source))
    except OSError as error:
        raise ModelError(
            f"Cannot store the model in {root} ({error}). "
            "Free some space there, or set COTERIE_CACHE to another folder."
        ) from None


def _stamp(folder: Folder) -> str:
    files = (file for file in folder.files() if file.endswith((".safetensors", ".json", ".jinja")))
    stats = {file: (folder.path / file).stat() for file in files}
    return " ".join(f"{file}:{stat.st_size}:{stat.st_mtime_ns}" for file, stat in stats.items())


def _from_folder(folder: Folder, work: Path) -> list[Path]:
    from coterie._providers.local.convert import Conversion

    where = str(folder.path)
    files = [folder.path / file for file in choose_safetensors(folder.files(), where)]
    return [Conversion(folder.path, where, folder.pick).write(files, work)]


def _from_hub(repository: Repository, work: Path) -> list[Path]:
    from coterie._providers.local.convert import DESCRIPTION, Conversion
    from coterie._providers.local.hub import Snapshot

    def published(snapshot: Snapshot) -> list[Path]:
        chosen = choose_gguf(snapshot.files, repository.pick, snapshot.id)
        parts = [snapshot.fetch_weights(file) for file in chosen]
        if not all(map(is_gguf, parts)):
            for part in parts:
                if part.is_relative_to(work):
                    part.unlink()
            raise ModelError(f"{snapshot.id}/{chosen[0]} did not arrive as a GGUF file. Pick another file.")
        return parts

    snapshot = Snapshot(repository.id, work)
    if parts := published(snapshot):
        return parts
    if repository.pick and repository.pick.lower().endswith(".gguf"):
        raise ConfigError(f"{snapshot.id} has no GGUF files. Leave {repository.pick} out of the name.")
    files = choose_safetensors(snapshot.files, snapshot.id)
    with suppress(ConfigError, ModelError):  # Most publishers have no such repository.
        if parts := published(Snapshot(f"{repository.id}-GGUF", work)):
            return parts
    for file in DESCRIPTION:
        if file in snapshot.files:
            snapshot.fetch(file)
    conversion = Conversion(snapshot.folder, snapshot.id, repository.pick)  # Refuses before the download.
    return [conversion.write([snapshot.fetch_weights(file) for file in files], work)]
