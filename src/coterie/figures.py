"""Finding the number that a text gives as its answer."""

from __future__ import annotations

import re
from decimal import Decimal

_NUMBER = re.compile(r"(?<![\w.])(-?)\$?(\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)")


def final_number(text: str) -> Decimal | None:
    """The first one after "####" if there is such a mark, and otherwise the last."""
    _, mark, after = text.replace("\u2212", "-").rpartition("####")
    found = _NUMBER.findall(after)
    return Decimal("".join(found[0 if mark else -1]).replace(",", "")) if found else None
