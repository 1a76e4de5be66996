"""The other sites whose pages may call a server from a browser."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urlsplit

from coterie._foundation.errors import ConfigError

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def read_origins(origins: str | Iterable[str]) -> tuple[str, ...]:
    """Return origins as a browser writes them in its Origin header.

    Raises:
        ConfigError: If one is not a scheme and a host, with an optional port.
    """
    return tuple(map(_read_origin, [origins] if isinstance(origins, str) else origins))


def _read_origin(origin: str) -> str:
    try:
        parts = urlsplit(str(origin).strip().lower())
        is_origin = bool(parts.scheme and parts.hostname and parts.port != 0) and parts.path in ("", "/")
    except ValueError:
        is_origin = False
    if not is_origin or parts.query or parts.fragment or set(parts.netloc) & set("*@, "):
        raise ConfigError(
            "cors takes each page's origin, such as https://app.example.com or http://localhost:5173, with "
            f"no path and no *. It cannot be {origin!r:.80}."
        )
    return f"{parts.scheme}://{parts.netloc.removesuffix(_DEFAULT_PORTS.get(parts.scheme, ''))}"
