"""Reading an output as a short answer, for the scorer `exact` and the ballots of a vote alike."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from coterie._foundation.names import fold_name

# Quotes and emphasis at the start of a text, and those and full stops at its end. The look-behind makes the
# search try a long run of such characters once, and not from each of them.
_DECORATION = re.compile(
    r"""^["'`*\u201c\u2018 ]+|(?<![."'`*\u201d\u2019\u3002 ])[."'`*\u201d\u2019\u3002 ]+$"""
)


def answer_within(value: Any) -> Any:
    """Return the field `answer` of a JSON object, or its only field. Return any other value as it is."""
    if not isinstance(value, dict):
        return value
    if "answer" in value:
        return value["answer"]
    if len(value) == 1:
        return next(iter(value.values()))
    return value


def without_form(text: str) -> str:
    """Return a text without case, extra spaces, or the quotes, emphasis and full stop around it."""
    folded = fold_name(unicodedata.normalize("NFKC", text), separators="")
    return _DECORATION.sub("", folded) or folded
