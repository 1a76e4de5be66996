"""List and download the files of a repository on the Hugging Face hub."""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported
from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._providers.local import pipe

# The hub client reads the variables that begin with these: most as it is imported, and some at each request.
_HUB_VARIABLES = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_OFFLINE", "XDG_CACHE_HOME")

with dotenv_exported(*_HUB_VARIABLES):
    from huggingface_hub import (
        constants,
        hf_hub_download,
        model_info,
        snapshot_download,
        try_to_load_from_cache,
    )
    from huggingface_hub.errors import (
        GatedRepoError,
        HfHubHTTPError,
        LocalEntryNotFoundError,
        OfflineModeIsEnabled,
    )

_LISTING_TIMEOUT = 30
_MAX_CAUSE_LENGTH = 200
# These failures are the disk's and not the hub's, so they are left for the caller to explain.
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS}
_WEIGHT_SUFFIXES = (".gguf", ".safetensors", ".onnx")
_SHARD_INDEX = "model.safetensors.index.json"


class Snapshot:
    """A repository at its latest commit, or as the hub client's cache has it if the hub is out of reach.

    Making one, and each download, raises `ConfigError` if the hub refuses and `ModelError` if it fails.

    Attributes:
        id: The repository, as "owner/repo".
        files: The paths of its files.
        folder: Where its files are downloaded to, inside the work folder.
    """

    def __init__(self, repository: str, work_folder: Path) -> None:
        self.id = repository
        self.folder = work_folder / repository.rpartition("/")[2]
        try:
            with _calling_hub(repository):
                info = model_info(repository, timeout=_LISTING_TIMEOUT)
        except ModelError:
            cached_folder = _find_in_hub_cache(repository)
            if cached_folder is None:
                raise
            self.files = _list_files(cached_folder)
            self._commit: str | None = cached_folder.name
        else:
            self.files = [file.rfilename for file in info.siblings or ()]
            self._commit = info.sha

    def fetch(self, file: str) -> None:
        """Put a small file in `folder`, from the hub client's cache or the hub, without showing progress."""
        cached_path = self._cached_path(file)
        if cached_path is None:
            self._download(file, _SilentBar)
            return
        destination = self.folder / file
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cached_path, destination)

    def fetch_weights(self, file: str) -> Path:
        """Return the path of a large file. Unless the hub client's cache has it, it is downloaded."""
        bar_class = _reporting_bar_class(f"Downloading {self.id}/{file}")
        return self._cached_path(file) or self._download(file, bar_class)

    def _cached_path(self, file: str) -> Path | None:
        found = try_to_load_from_cache(self.id, file, revision=self._commit)
        return Path(found).absolute() if isinstance(found, str) else None

    def _download(self, file: str, bar_class: type["_SilentBar"]) -> Path:
        # The hub client's own cache is avoided, because safetensors would stay there after their conversion.
        with _calling_hub(self.id):
            hf_hub_download(
                self.id, file, revision=self._commit, local_dir=self.folder, tqdm_class=cast(Any, bar_class)
            )
        return self.folder / file


def is_in_hub_cache(repository: str) -> bool:
    """Return whether the hub client's own cache has weights from a repository."""
    return _find_in_hub_cache(repository) is not None


def _find_in_hub_cache(repository: str) -> Path | None:
    """Return the folder in which the hub client keeps a repository's main branch, if that holds weights."""
    try:
        # No file is asked for, since a cache seldom has all of a repository's.
        folder = Path(snapshot_download(repository, local_files_only=True, ignore_patterns="*"))
    except LocalEntryNotFoundError:
        return None
    has_weights = any(file.lower().endswith(_WEIGHT_SUFFIXES) for file in _list_files(folder))
    return folder if has_weights else None


def _list_files(folder: Path) -> list[str]:
    """Return a cached repository's files, with any shards that it lacks, so that their absence is noticed."""
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if _SHARD_INDEX in files:
        index = json.loads((folder / _SHARD_INDEX).read_bytes())
        files.update(index["weight_map"].values())
    return sorted(files)


class _SilentBar:
    """A progress bar that shows nothing. It has as much of tqdm's interface as the hub client uses."""

    def __init__(self, *, total: int | None = None, initial: int = 0, **_options: object) -> None:
        self.total = total
        self.n = initial

    def __enter__(self) -> Self:
        return self

    def update(self, count: int) -> None:
        pass

    def _do_nothing(self, *_arguments: object, **_options: object) -> None:
        pass

    __exit__ = close = refresh = set_postfix_str = _do_nothing
    # A Xet download shows two bars, unless the first has these methods.
    update_transfer = set_transfer_postfix_str = _do_nothing


def _reporting_bar_class(stage: str) -> type[_SilentBar]:
    """Return a class of bar that reports to the parent. The hub client takes a class, and makes the bar."""

    class ReportingBar(_SilentBar):
        def __init__(self, *, total: int | None = None, initial: int = 0, **_options: object) -> None:
            super().__init__(total=total, initial=initial)
            self._reporter = pipe.ProgressReporter(stage, total or 0)

        def update(self, count: int) -> None:
            self.n += count
            self._reporter.report(self.n)

    return ReportingBar


@contextmanager
def _calling_hub(repository: str) -> Iterator[None]:
    """Let the hub client see its settings in `.env`, and raise whatever goes wrong as one of our errors."""
    try:
        with dotenv_exported(*_HUB_VARIABLES, *NETWORK_VARIABLES):
            yield
    except Exception as error:  # The client, its HTTP library and Xet raise errors that share no class.
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise
        # The client reports a refused file as a miss in its cache, with the refusal as the cause.
        if isinstance(error.__cause__, HfHubHTTPError | OfflineModeIsEnabled):
            raise _hub_error(repository, error.__cause__) from None
        raise _hub_error(repository, error) from None


def _hub_error(repository: str, error: BaseException) -> CoterieError:
    if isinstance(error, GatedRepoError):
        return ConfigError(f"{repository} is gated. Accept its terms on the hub, then set HF_TOKEN.")
    if isinstance(error, OfflineModeIsEnabled):
        return ModelError(f"{repository} is not cached yet. Unset HF_HUB_OFFLINE once to download it.")

    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return ConfigError(
                f"The hub does not have {repository}, or does not let you read it (HTTP {status}). "
                "Check the name, and set HF_TOKEN if it is private."
            )
        cause = f"HTTP {status}"
    else:
        first_line = str(error).partition("\n")[0]
        cause = first_line[:_MAX_CAUSE_LENGTH] or type(error).__name__
    return ModelError(
        f"Cannot download {repository} from {constants.ENDPOINT} ({cause}). "
        "Check the connection and try again, or name a GGUF file on disk."
    )
