"""What each model prefix stands for: an address, a key and some quirks."""

from __future__ import annotations

from typing import Literal, NamedTuple

Api = Literal["openai-chat", "openai-responses", "anthropic"]


class Vendor(NamedTuple):
    url: str  # empty if it has no fixed one
    url_variable: str
    key_variables: tuple[str, ...]
    prices: str | None = None  # its name in genai-prices; None for a server of one's own
    api: Api = "openai-chat"
    # OpenAI's reasoning models reject `max_tokens`, and several other servers ignore its successor.
    cap_field: str = "max_tokens"
    # "strict" is OpenAI's subset. "plain" is any schema, but not beside tools: such servers enforce it on
    # the whole reply, which leaves no way to call one.
    schemas: Literal["strict", "plain", "none"] = "plain"
    obeys_tool_choice: bool = True
    may_drop_tools: bool = False  # so its chat template is asked whether it has any
    drops_keepalives: bool = False  # loses streams that follow each other on one connection
    silent_context: int | None = None  # the default context past which it cuts a prompt without saying so
    wants_reasoning_content: bool = False  # on every tool turn, whoever made it
    wants_thought_signature: bool = False  # likewise


def _own(name: str, port: int, **quirks: object) -> Vendor:
    url = f"http://localhost:{port}/v1"
    return Vendor(url, f"{name}_BASE_URL", (f"{name}_API_KEY",), **quirks)  # type: ignore[arg-type]


_OPENAI = "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "openai"

VENDORS = {
    "openai": Vendor(*_OPENAI, "openai-responses", "max_completion_tokens", "strict"),
    "openai-chat": Vendor(*_OPENAI, "openai-chat", "max_completion_tokens", "strict"),
    "anthropic": Vendor(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "anthropic",
        "anthropic",
    ),
    "azure": Vendor(
        "",
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        "azure",
        cap_field="max_completion_tokens",
        schemas="strict",
    ),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "google",
        wants_thought_signature=True,
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com",
        "DEEPSEEK_BASE_URL",
        ("DEEPSEEK_API_KEY",),
        "deepseek",
        schemas="none",
        wants_reasoning_content=True,
    ),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",), "openrouter"
    ),
    "ollama": _own("OLLAMA", 11434, obeys_tool_choice=False, silent_context=4096),
    "lmstudio": _own("LMSTUDIO", 1234),
    "llamacpp": _own("LLAMACPP", 8080, may_drop_tools=True, drops_keepalives=True),
    "vllm": _own("VLLM", 8000),
}
COMPATIBLE = Vendor("", "", ())  # a server that we know nothing about
PREFIX_OF_API = {"openai-chat": "openai-chat", "openai-responses": "openai", "anthropic": "anthropic"}
