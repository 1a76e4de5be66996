"""What a server's replies and errors have shown that it takes, which no list of models could say."""

from __future__ import annotations

import re

from coterie._foundation.usage import Usage
from coterie._providers.formats.caching import takes_breakpoints
from coterie._providers.formats.wire_format import SAMPLING_SETTINGS
from coterie._types.provider import Request

_REJECTING_STATUSES = (400, 422)
# How servers word their refusal to enforce an output schema.
_SCHEMA_REJECTED = re.compile(
    r"response_format|json_schema|output_config\.format|text\.format|output format|grammar|"
    r"response_schema|[Ss]chema is too complex"
)
_UNSUPPORTED = re.compile("unsupported (parameter|value)|not support", re.IGNORECASE)
_BREAKPOINTS_REJECTED = re.compile("prompt_cache_(breakpoint|options)")


class Lessons:
    """What one model takes. A deployment on Azure may have any name, so its name may say nothing."""

    def __init__(self, model_name: str) -> None:
        self.supports_schemas = True
        self.takes_breakpoints = takes_breakpoints(model_name)
        self.rejected_settings: set[str] = set()
        self._has_rejected_breakpoints = False

    def learn_from_bill(self, usage: Usage) -> None:
        """Take note of a call to one of OpenAI's models. One that charges for writes takes breakpoints."""
        if usage.cache_write_tokens and not self._has_rejected_breakpoints:
            self.takes_breakpoints = True

    def learn_from_error(self, request: Request, status: int | None, problem: str) -> str | None:
        """Return how a rejected request will differ when it is sent again, or None if it would not."""
        if status not in _REJECTING_STATUSES:
            return None
        if request.output and _SCHEMA_REJECTED.search(problem):
            self.supports_schemas = False
            return "The schema is now given in the prompt alone."
        if _BREAKPOINTS_REJECTED.search(problem) and "prompt_cache_options" not in request.settings:
            self.takes_breakpoints = False
            self._has_rejected_breakpoints = True
            return "Caching is now left to the server."
        sampling_settings = [name for name in SAMPLING_SETTINGS if name in request.settings]
        if _UNSUPPORTED.search(problem) and any(name in problem for name in sampling_settings):
            # A model that reasons takes none of them, and names only the first.
            self.rejected_settings.update(SAMPLING_SETTINGS)
            return f"The request now goes without {' and '.join(sampling_settings)}."
        return None
