"""What each model prefix, such as `openai:` or `ollama:`, stands for: an address, a key and some quirks.

To add a vendor, add a row to `VENDORS`. A cloud's API and address also depend on the model, which
`_providers/clouds.py` works out.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

Api = Literal["openai-chat", "openai-responses", "anthropic"]


class Vendor(NamedTuple):
    """How to reach one vendor's server, and how it differs from others.

    Attributes:
        url: The server's address, or "" if it has no fixed one.
        url_variable: The environment variable that overrides the address.
        key_variables: The variables that may hold the key, in order of preference.
        key_command: What prints a key if none of those is set, and its program is installed.
        prices: The vendor's name in genai-prices, or None for a server of one's own.
        api: The protocol that it speaks.
        cap_field: The request field that caps a reply. OpenAI's reasoning models reject `max_tokens`, and
            several other servers ignore its successor.
        schemas: The output schemas that it enforces. "strict" is OpenAI's subset. "plain" is any schema, but
            not beside tools: such servers enforce it on the whole reply, which leaves no way to call one.
        obeys_tool_choice: Whether a request can forbid the use of the tools that it lists.
        may_drop_tools: Whether it may silently leave tools out, so that its chat template must be checked.
        drops_keepalives: Whether it loses streams that follow each other on one connection.
        makes_grammars: Whether it makes a grammar of each schema, and fails on a pattern that it cannot.
        cuts_prompts: Whether it is Ollama, which cuts a prompt that is too long without saying so.
        takes_stream_options: Whether it is asked to report a stream's usage. Mistral always does so.
        wants_reasoning_content: Whether every assistant turn needs that field once there are tools.
        wants_thought_signature: Whether every turn that calls tools needs one, whoever wrote the turn.
    """

    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    key_command: tuple[str, ...] = ()
    prices: str | None = None
    api: Api = "openai-chat"
    cap_field: str = "max_tokens"
    schemas: Literal["strict", "plain", "none"] = "plain"
    obeys_tool_choice: bool = True
    may_drop_tools: bool = False
    drops_keepalives: bool = False
    makes_grammars: bool = False
    cuts_prompts: bool = False
    takes_stream_options: bool = True
    wants_reasoning_content: bool = False
    wants_thought_signature: bool = False


VENDORS = {
    "openai": Vendor(
        url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        prices="openai",
        api="openai-responses",
        cap_field="max_completion_tokens",
        schemas="strict",
    ),
    "openai-chat": Vendor(
        url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        prices="openai",
        cap_field="max_completion_tokens",
        schemas="strict",
    ),
    "anthropic": Vendor(
        url="https://api.anthropic.com/v1",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        prices="anthropic",
        api="anthropic",
    ),
    "azure": Vendor(
        url="",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY"),
        prices="azure",
        cap_field="max_completion_tokens",
        schemas="strict",
    ),
    "bedrock": Vendor(
        url="",
        url_variable="BEDROCK_BASE_URL",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        prices="aws",
        cap_field="max_completion_tokens",
    ),
    "vertex": Vendor(
        url="",
        url_variable="VERTEX_BASE_URL",
        key_variables=("VERTEX_ACCESS_TOKEN",),
        key_command=("gcloud", "auth", "application-default", "print-access-token"),
        prices="google",
        wants_thought_signature=True,
    ),
    "gemini": Vendor(
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        url_variable="GEMINI_BASE_URL",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        prices="google",
        wants_thought_signature=True,
    ),
    "deepseek": Vendor(
        url="https://api.deepseek.com",
        url_variable="DEEPSEEK_BASE_URL",
        key_variables=("DEEPSEEK_API_KEY",),
        prices="deepseek",
        schemas="none",
        wants_reasoning_content=True,
    ),
    "openrouter": Vendor(
        url="https://openrouter.ai/api/v1",
        url_variable="OPENROUTER_BASE_URL",
        key_variables=("OPENROUTER_API_KEY",),
        prices="openrouter",
    ),
    "groq": Vendor(
        url="https://api.groq.com/openai/v1",
        url_variable="GROQ_BASE_URL",
        key_variables=("GROQ_API_KEY",),
        prices="groq",
    ),
    "mistral": Vendor(
        url="https://api.mistral.ai/v1",
        url_variable="MISTRAL_BASE_URL",
        key_variables=("MISTRAL_API_KEY",),
        prices="mistral",
        takes_stream_options=False,
    ),
    "xai": Vendor(
        url="https://api.x.ai/v1",
        url_variable="XAI_BASE_URL",
        key_variables=("XAI_API_KEY",),
        prices="x-ai",
    ),
    "together": Vendor(
        url="https://api.together.xyz/v1",
        url_variable="TOGETHER_BASE_URL",
        key_variables=("TOGETHER_API_KEY",),
        prices="together",
    ),
    "ollama": Vendor(
        url="http://localhost:11434/v1",
        url_variable="OLLAMA_BASE_URL",
        key_variables=("OLLAMA_API_KEY",),
        obeys_tool_choice=False,
        cuts_prompts=True,
    ),
    "lmstudio": Vendor(
        url="http://localhost:1234/v1",
        url_variable="LMSTUDIO_BASE_URL",
        key_variables=("LMSTUDIO_API_KEY",),
    ),
    "llamacpp": Vendor(
        url="http://localhost:8080/v1",
        url_variable="LLAMACPP_BASE_URL",
        key_variables=("LLAMACPP_API_KEY",),
        may_drop_tools=True,
        drops_keepalives=True,
        makes_grammars=True,
    ),
    "vllm": Vendor(
        url="http://localhost:8000/v1",
        url_variable="VLLM_BASE_URL",
        key_variables=("VLLM_API_KEY",),
    ),
}

# This stands for a server that speaks OpenAI's chat protocol, and of which nothing else is known.
COMPATIBLE = Vendor(url="", url_variable="", key_variables=())

# Each protocol has a vendor that defined it.
PREFIX_OF_API = {"openai-chat": "openai-chat", "openai-responses": "openai", "anthropic": "anthropic"}
