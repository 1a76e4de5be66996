"""Masking the secrets in a value that a person is to be shown, whether or not Coterie already knows them."""

from __future__ import annotations

import re
from typing import Any

from coterie._foundation.credentials import looks_random, vendors_keys_in
from coterie._foundation.redaction import MARK, redact_value
from coterie._foundation.secret_names import is_secret, without_secrets

# The values of these headers can have so many spaces that they read as prose.
_SECRET_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie"})
_SCHEME_AND_TOKEN = re.compile(r"(?i:token|bearer|apikey) (\S+)")
# A text with none of these has no secret that can be told by its form. Looking for them is much quicker.
_MAY_HOLD_SECRET = re.compile(r"[=@_-]|Bearer |Basic |eyJ|AIza")


def masked(value: Any) -> Any:
    """Return a JSON value with "[key]" for each secret that is known, or that its name or its form shows."""
    return _masked(redact_value(value))


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, dict):
        return {name: _masked_field(name, child) for name, child in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) == 2 and isinstance(value[0], str) and _is_header(value[0]):
        return [value[0], _masked_field(value[0], value[1])]
    return [_masked(child) for child in value]


def _is_header(name: str) -> bool:
    """Headers may be given as pairs. Any other two words in a list are not a name and its value."""
    return name.lower() in _SECRET_HEADERS or ("-" in name and " " not in name)


def _masked_field(name: str, value: Any) -> Any:
    if value is not None and (name.lower() in _SECRET_HEADERS or is_secret(name, value)):
        return MARK
    return _masked(value)


def _masked_text(text: str) -> str:
    credentials = _SCHEME_AND_TOKEN.fullmatch(text)
    if credentials and (credentials[1] == MARK or looks_random(credentials[1])):
        return MARK
    if not _MAY_HOLD_SECRET.search(text):
        return text
    for key, _ in vendors_keys_in(text):
        text = text.replace(key, MARK)
    return without_secrets(text)
