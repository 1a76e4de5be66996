"""The folder for what can be fetched or worked out again, such as models and the indexes of documents."""

from __future__ import annotations

from pathlib import Path

from coterie._foundation.environment import dotenv_exported, read_setting
from coterie._foundation.errors import ConfigError


def cache_folder() -> Path:
    """Return the folder, which may not exist yet. Raises `ConfigError` if COTERIE_CACHE can name none."""
    import platformdirs

    value = read_setting("COTERIE_CACHE")
    if not value:
        with dotenv_exported("XDG_CACHE_HOME"):
            return platformdirs.user_cache_path("coterie", appauthor=False)
    try:
        folder = Path(value).expanduser().absolute()
        is_file = not folder.is_dir() and folder.exists()
    except (OSError, RuntimeError) as error:
        raise ConfigError(f"COTERIE_CACHE must name a folder, and {value!r} does not: {error}") from None
    if is_file:
        raise ConfigError(f"COTERIE_CACHE must name a folder, and {value!r} is a file.")
    return folder
