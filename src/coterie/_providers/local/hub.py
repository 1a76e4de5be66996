"""Listing and downloading a repository on the Hugging Face hub."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

from huggingface_hub import constants, hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled

from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._providers.local import pipe

_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS}


class Snapshot:
    """A repository at one commit. Raises `ConfigError` if the hub refuses, `ModelError` if it fails."""

    def __init__(self, repository: str, work: Path) -> None:
        with _explained(repository):
            info = model_info(repository, timeout=30)
        self.id = repository
        self.files = [file.rfilename for file in info.siblings or ()]
        self.folder = work / repository.rpartition("/")[2]
        self._commit = info.sha

    def fetch(self, file: str) -> None:
        """Put a small file in `folder`."""
        self._download(file, _Silent)

    def fetch_weights(self, file: str) -> Path:
        """The path of a large file, downloaded with progress unless the hub client's cache has it."""
        if isinstance(cached := try_to_load_from_cache(self.id, file, revision=self._commit), str):
            return Path(cached).absolute()
        stage = f"Downloading {self.id}/{file}"

        class Reporting(_Silent):
            def __init__(self, *, total: int | None = None, initial: int = 0, **_: object) -> None:
                super().__init__(total=total, initial=initial)
                self._meter = pipe.Meter(stage, total or 0)

            def update(self, count: int) -> None:
                self.n += count
                self._meter.reach(self.n)

        return self._download(file, Reporting)

    def _download(self, file: str, bar: type["_Silent"]) -> Path:
        # Not into the hub client's cache, where the safetensors would stay after they have been converted.
        with _explained(self.id):
            hf_hub_download(
                self.id, file, revision=self._commit, local_dir=self.folder, tqdm_class=cast(Any, bar)
            )
        return self.folder / file


class _Silent:
    """As much of tqdm as the hub client uses."""

    def __init__(self, *, total: int | None = None, initial: int = 0, **_: object) -> None:
        self.total, self.n = total, initial

    def __enter__(self) -> Self:
        return self

    def update(self, count: int) -> None:
        pass

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    # Having `update_transfer` asks a Xet download for one bar in place of two.
    __exit__ = close = refresh = set_postfix_str = update_transfer = set_transfer_postfix_str = _ignore


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's own, its HTTP library's, and plain ones from Xet.
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise
        # The client reports a refused file as a miss in its cache, caused by the refusal.
        wrapped = isinstance(error.__cause__, HfHubHTTPError | OfflineModeIsEnabled)
        raise _explain(repository, error.__cause__ if wrapped else error) from None


def _explain(repository: str, error: BaseException | None) -> CoterieError:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    if isinstance(error, GatedRepoError):
        return ConfigError(f"{repository} is gated. Accept its terms on the hub, then set HF_TOKEN.")
    if status in (401, 403, 404):
        return ConfigError(
            f"The hub does not have {repository}, or does not let you read it (HTTP {status}). "
            "Check the name, and set HF_TOKEN if it is private."
        )
    if isinstance(error, OfflineModeIsEnabled):
        return ModelError(f"{repository} is not cached yet. Unset HF_HUB_OFFLINE once to download it.")
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0][:200] or type(error).__name__
    return ModelError(
        f"Cannot download {repository} from {constants.ENDPOINT} ({cause}). "
        "Check the connection and try again, or name a GGUF file on disk."
    )
