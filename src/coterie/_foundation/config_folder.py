"""Where Coterie keeps what belongs to the user and not to a project, such as a server's key."""

from __future__ import annotations

from pathlib import Path

from platformdirs import user_config_path

from coterie._foundation.environment import read_setting


def config_folder() -> Path:
    # The variable is read here because platformdirs does not honour it on every system.
    chosen = Path(read_setting("XDG_CONFIG_HOME"))
    if chosen.is_absolute():
        return chosen / "coterie"
    return user_config_path("coterie", appauthor=False)
