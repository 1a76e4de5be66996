"""Coterie's own words to models and people.

A recorded answer is found by a hash of its request, so rewording a prompt would strand every run that is
waiting. Each run therefore records a prompt as it first uses it, and keeps that wording for good.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from coterie._foundation.template import fill_template


class Prompt(NamedTuple):
    """`name` is stored with runs, and so must never change. A placeholder may be added, and not dropped."""

    name: str
    latest: str

    @property
    def text(self) -> str:
        """As the current run has it."""
        return current_wording.get()(self)

    def __call__(self, /, **values: Any) -> str:
        return "".join(fill_template(self.text, values))


current_wording: ContextVar[Callable[[Prompt], str]] = ContextVar(
    "coterie_wording", default=lambda it: it.latest
)


def recorded_text(text: str) -> str:
    """A complaint for a model, as the run first put it at this point. An upgrade may reword one."""
    return Prompt("", text).text
