"""Who may use the server or the viewer, and the key that is made for a user who has set none."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from coterie._foundation.config_folder import config_folder
from coterie._foundation.errors import ConfigError
from coterie._foundation.private_files import PRIVATE_FILE, PRIVATE_FOLDER, is_open_to_others
from coterie._foundation.redaction import read_key, register_secret

API_KEY_VARIABLE = "COTERIE_API_KEY"
_KEY_BYTES = 24
_LOCK_TIMEOUT = 10.0


@dataclass(frozen=True, slots=True)
class Access:
    """What a client needs in order to be answered.

    Attributes:
        key: The key that every request must carry, if there is one.
        key_file: Where the key is kept, if Coterie made it.
        is_keyless: Whether the user has chosen to answer anyone on this machine.
        is_left_to_app: Whether the app finds out for itself who each request is from, in place of a key.
        origins: The other sites whose pages may make requests.
    """

    key: str | None = field(default=None, repr=False)
    key_file: Path | None = None
    is_keyless: bool = False
    is_left_to_app: bool = False
    origins: tuple[str, ...] = ()

    @property
    def admits_nobody(self) -> bool:
        return not (self.key or self.is_keyless or self.is_left_to_app)


def access_for_app(*, no_key: bool) -> Access:
    """Return the access to an app. A key that the user has set is required even with `no_key`."""
    key = read_key(API_KEY_VARIABLE)
    if key:
        return Access(key)
    return Access(is_keyless=no_key)


def access_for_command(*, no_key: bool) -> Access:
    """Return the access to `coterie serve` or `coterie ui`, which make a key if they need one."""
    access = access_for_app(no_key=no_key)
    if access.key or access.is_keyless:
        return access
    key_file = config_folder() / "key"
    try:
        key = _read_or_make_key(key_file)
    except OSError as error:
        raise ConfigError(
            f"Cannot keep a key in {key_file}: {error.strerror or error}. Set {API_KEY_VARIABLE}, "
            "or pass --no-key to let in every account on this machine."
        ) from None
    register_secret(key)
    return Access(key, key_file)


def _read_or_make_key(path: Path) -> str:
    path.parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    # A server and a viewer that start together must end up with the same key.
    with FileLock(path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT, mode=PRIVATE_FILE):
        path.touch(mode=PRIVATE_FILE)
        if is_open_to_others(path):
            raise ConfigError(
                f"Other accounts may have read the key in {path}. Delete the file to get a new key, "
                "or keep this one with `chmod 600`."
            )
        key = path.read_text(encoding="latin-1").strip()
        if not key:
            key = secrets.token_hex(_KEY_BYTES)
            path.write_text(f"{key}\n", encoding="ascii")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{path} holds something other than a key. Delete the file to get a new key.")
    return key
