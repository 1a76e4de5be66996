"""Where a request asks for its prompt to be cached, for the vendors that charge for writing to a cache."""

from __future__ import annotations

import re
from typing import Any

from coterie._types.provider import Request

# OpenAI charges for writes, and takes breakpoints, from GPT-5.6 on. A cloud or a gateway may add a prefix.
_TAKES_BREAKPOINTS = re.compile(r"(^|[./:])gpt-(5[.-]([6-9]|\d\d)(?![\d-]{4})|[6-9])")
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def takes_breakpoints(model_name: str) -> bool:
    return bool(_TAKES_BREAKPOINTS.search(model_name))


def is_likely_to_go_on(request: Request) -> bool:
    """Return whether a later request may begin with all of this one. If not, writing it is money lost."""
    return bool(request.tools) or len(request.messages) > 1


def set_openai_cache_mode(body: dict[str, Any], request: Request, *, cache_prompts: bool) -> None:
    """Keep OpenAI from writing the whole of a prompt that will not come again, as it does by default."""
    options = body.get("prompt_cache_options", {})
    if isinstance(options, dict) and not (cache_prompts and is_likely_to_go_on(request)):
        body["prompt_cache_options"] = {"mode": "explicit", **options}


def claude_cache_control(body: dict[str, Any]) -> dict[str, Any]:
    """Return Claude's mark. It has any lifetime that the settings give, since a longer one may not follow."""
    asked = body.get("cache_control")
    return asked if isinstance(asked, dict) else {"type": "ephemeral"}
