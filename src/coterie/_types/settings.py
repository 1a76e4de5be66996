"""The settings of a request, such as `temperature`: those that are refused, and the types of others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import FiniteFloat, ValidationError

from coterie._foundation.jsonvalue import to_jsonable, type_adapter

# Coterie fills in these request fields itself. Each maps to what the user should set instead.
_RESERVED_SETTINGS = {
    "model": "model",
    "messages": "prompt or examples",
    "input": "prompt",
    "system": "instructions",
    "instructions": "instructions",
    "tools": "tools",
    "tool_choice": "must_call",
    "response_format": "output",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "n": "several runs of the agent",
    "stream": "coterie.stream",
    "stream_options": "coterie.stream",
    "api_key": "api_key_env",
}

_NUMBERS = {
    "frequency_penalty",
    "length_penalty",
    "min_p",
    "mirostat_eta",
    "mirostat_tau",
    "presence_penalty",
    "repeat_penalty",
    "repetition_penalty",
    "temperature",
    "top_a",
    "top_p",
    "typical_p",
}
_WHOLE_NUMBERS = {
    "budget_tokens",
    "max_tokens",
    "max_tool_calls",
    "min_tokens",
    "mirostat",
    "random_seed",
    "repeat_last_n",
    "seed",
    "thinking_budget",
    "top_k",
    "top_logprobs",
}
_BOOLEANS = {
    "allow_fallbacks",
    "cache_prompt",
    "enable_thinking",
    "enabled",
    "exclude",
    "ignore_eos",
    "include_reasoning",
    "include_thoughts",
    "logprobs",
    "parallel_tool_calls",
    "require_parameters",
    "safe_prompt",
    "store",
}
# These settings hold further settings. Any other mapping, such as `metadata`, may hold text under any name.
_GROUPS = {
    "chat_template_kwargs",
    "extra_body",
    "google",
    "provider",
    "reasoning",
    "thinking",
    "thinking_config",
}


def typed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings with each well-known number or boolean that was given as text converted.

    A text that reads as neither is left as it is.
    """
    return {name: _typed_value(name, value) for name, value in settings.items()}


def _typed_value(name: str, value: Any) -> Any:
    if isinstance(value, dict) and name in _GROUPS:
        return typed_settings(value)
    if isinstance(value, dict) and name == "logit_bias":
        return {token: _convert(bias, int | FiniteFloat) for token, bias in value.items()}
    if name in _NUMBERS:
        return _convert(value, FiniteFloat)
    if name in _WHOLE_NUMBERS:
        return _convert(value, int)
    if name in _BOOLEANS:
        return _convert(value, bool)
    return value


def _convert(value: Any, annotation: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return type_adapter(annotation).validate_python(value.strip())
    except ValidationError:
        return value


def describe_wrong_number(settings: Mapping[str, Any], *, is_nested: bool = False) -> str | None:
    """Return what is wrong with the first setting that takes a number and has a text that is none.

    Within a group such as `thinking`, a word such as "auto" may mean something to the vendor.
    """
    for name, value in typed_settings(settings).items():
        if isinstance(value, dict) and name in _GROUPS:
            problem = describe_wrong_number(value, is_nested=True)
            if problem:
                return problem
        elif isinstance(value, dict) and name == "logit_bias":
            for bias in value.values():
                if isinstance(bias, str):
                    return f"{name} should be numbers, and has the text {bias!r:.40}."
        elif isinstance(value, str) and (name in _NUMBERS or name in _WHOLE_NUMBERS):
            if is_nested and value.isalpha():
                continue
            expected = "a number, such as 0.5" if name in _NUMBERS else "a whole number"
            return f"{name} should be {expected}, and is the text {value!r:.40}."
    return None


def check_settings(settings: dict[str, Any]) -> Any:
    """Refuse what cannot be sent, and return the settings as JSON, sorted so that order changes no hash."""
    reserved = settings.keys() & _RESERVED_SETTINGS.keys()
    if reserved:
        name = min(reserved)
        raise ValueError(f"{name!r} cannot be a setting. Use {_RESERVED_SETTINGS[name]} outside of settings.")
    # Text is converted only as it is sent, since stored requests were hashed with the settings as given.
    return to_jsonable(dict(sorted(settings.items())))
