"""`Prompt`: Coterie's own words to models and people.

A recorded reply is found by a hash of its request, so rewording a prompt would strand every run that is
waiting. Each run therefore records a prompt when it first uses it, and keeps that wording for good.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from coterie._foundation.redaction import redact_error
from coterie._foundation.template import fill_template

# A recorded text that has no name of its own is named by a path that ends in this.
UNNAMED_TEXT = "(said)"


class Prompt(NamedTuple):
    """A built-in prompt. Calling it fills in its placeholders.

    Its `name` is stored with runs, so it must never change. Its wording may change, and may gain a
    placeholder. Old runs still use the old placeholders, so the code must go on supplying those.
    """

    name: str
    latest: str

    @property
    def text(self) -> str:
        """The wording that the current run uses."""
        return current_wording.get()(self)

    def __call__(self, /, **values: Any) -> str:
        return "".join(fill_template(self.text, values))


def _latest_wording(prompt: Prompt) -> str:
    return prompt.latest


current_wording: ContextVar[Callable[[Prompt], str]] = ContextVar("coterie_wording", default=_latest_wording)


def recorded_text(text: str) -> str:
    """Return a text as the run first had it at this point, recording it if this is the first time.

    Pass every error that a model will read through this, since an upgrade may reword the error.
    """
    return Prompt("", redact_error(text)).text
