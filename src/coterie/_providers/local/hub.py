"""List and download the files of a repository on the Hugging Face hub."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

from huggingface_hub import constants, hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled

from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._providers.local import pipe

_LISTING_TIMEOUT = 30
_MAX_CAUSE_LENGTH = 200
# These failures are the disk's and not the hub's, so they are left for the caller to explain.
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS}


class Snapshot:
    """A repository at its latest commit.

    Making one, and each download, raises `ConfigError` if the hub refuses and `ModelError` if it fails.

    Attributes:
        id: The repository, as "owner/repo".
        files: The paths of its files.
        folder: Where its files are downloaded to, inside the work folder.
    """

    def __init__(self, repository: str, work_folder: Path) -> None:
        with _translate_errors(repository):
            info = model_info(repository, timeout=_LISTING_TIMEOUT)
        self.id = repository
        self.files = [file.rfilename for file in info.siblings or ()]
        self.folder = work_folder / repository.rpartition("/")[2]
        self._commit = info.sha

    def fetch(self, file: str) -> None:
        """Download a small file into `folder`, without showing progress."""
        self._download(file, _SilentBar)

    def fetch_weights(self, file: str) -> Path:
        """Return the path of a large file. Unless the hub client's cache has it, it is downloaded."""
        cached_path = try_to_load_from_cache(self.id, file, revision=self._commit)
        if isinstance(cached_path, str):
            return Path(cached_path).absolute()
        return self._download(file, _reporting_bar_class(f"Downloading {self.id}/{file}"))

    def _download(self, file: str, bar_class: type["_SilentBar"]) -> Path:
        # The hub client's own cache is avoided, because safetensors would stay there after their conversion.
        with _translate_errors(self.id):
            hf_hub_download(
                self.id, file, revision=self._commit, local_dir=self.folder, tqdm_class=cast(Any, bar_class)
            )
        return self.folder / file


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
def _translate_errors(repository: str) -> Iterator[None]:
    """Raise whatever goes wrong with the hub as one of Coterie's errors."""
    try:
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
