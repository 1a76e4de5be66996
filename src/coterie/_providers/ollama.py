"""Find out, before a request goes to Ollama, whether Ollama would cut its prompt.

Ollama's OpenAI endpoint drops what does not fit the model's context, answers as usual, and has no option
against that. Its own endpoint has one, so a prompt that may be too long is first tried there for one token.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ContextOverflow
from coterie._foundation.usage import Usage, estimate_tokens
from coterie._providers.errors import error_from_event
from coterie._providers.formats.tool_calls import parse_arguments
from coterie._providers.formats.wire_format import openai_result_text
from coterie._providers.transport.http import HttpClient
from coterie._types.messages import Message
from coterie._types.model import Model
from coterie._types.provider import Request, request_size

_DEFAULT_CONTEXT = 4096
# A request of this many bytes fits any context that is of use, so the server is not asked about it.
_ALWAYS_FITS = 1024
# The most tokens that a chat template adds to a prompt, and to each of its messages.
_TEMPLATE_TOKENS = 400
_TOKENS_PER_MESSAGE = 16


def is_ollama_cloud(url: str, model_name: str) -> bool:
    """Return whether a model runs in Ollama's cloud, which refuses a prompt that is too long."""
    return urlsplit(url).hostname == "ollama.com" or model_name.endswith((":cloud", "-cloud"))


class OllamaContext:
    """The context of one model on an Ollama server.

    Attributes:
        reported: Its size in tokens, once the server has said it.
    """

    def __init__(self, client: HttpClient, base_url: str, model: Model) -> None:
        self.reported: int | None = None
        self._client = client
        self._root = base_url.removesuffix("/v1")
        self._model = model

    async def require_room(self, request: Request) -> None:
        """Raise `ContextOverflow` if Ollama would cut this request's prompt."""
        size = request_size(request)
        if size <= _ALWAYS_FITS:
            return
        await self._read_size()
        most_tokens = size + _TEMPLATE_TOKENS + _TOKENS_PER_MESSAGE * len(request.messages)
        if self.reported and most_tokens <= self.reported:
            return

        answer = await self._client.fetch_json(f"{self._root}/api/chat", self._trial_request(request))
        await self._read_size()  # The trial has loaded the model, if it was not loaded before.
        match answer:
            case {"done": True}:
                return
            case {"error": _} if isinstance(error_from_event(answer), ContextOverflow):
                context = f"its context of {self.reported:,} tokens" if self.reported else "its context"
                raise _overflow(f"cannot fit the prompt in {context}.")

        # A gateway in front of Ollama may serve only the OpenAI endpoint, and then an estimate must do.
        assumed = self.reported or self._configured_size()
        tokens = int(estimate_tokens(size, bytes_per_token=3))
        if tokens > assumed:
            raise _overflow(
                f"would cut a prompt of about {tokens:,} tokens, if its context is {assumed:,} tokens. "
                "If it is larger, set the model's context_window, or OLLAMA_CONTEXT_LENGTH here."
            )

    async def _read_size(self) -> None:
        """Ask the server for the size, which it knows only while the model is loaded."""
        if self.reported:
            return
        name = self._model.name.lower()
        match await self._client.fetch_json(f"{self._root}/api/ps"):
            case {"models": list(loaded_models)}:
                for loaded in loaded_models:
                    match loaded:
                        case {"name": str(loaded_name), "context_length": int(size)}:
                            if loaded_name.lower() in (name, f"{name}:latest"):
                                self.reported = size

    def _configured_size(self) -> int:
        if self._model.context_window:
            return self._model.context_window
        setting = read_setting("OLLAMA_CONTEXT_LENGTH")
        return int(setting) if setting.isdecimal() else _DEFAULT_CONTEXT

    def _trial_request(self, request: Request) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += _write_message(message)
        tools = []
        if not request.tools_off:
            for tool in request.tools:
                function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
                tools.append({"type": "function", "function": function})
        return {
            "model": self._model.name,
            "messages": messages,
            "tools": tools,
            "stream": False,
            "truncate": False,
            "options": {"num_predict": 1},
        }


def _write_message(message: Message) -> list[dict[str, Any]]:
    """Return a turn as the messages of Ollama's own API."""
    written: list[dict[str, Any]] = []
    for result in message.results:
        written.append({"role": "tool", "content": openai_result_text(result)})
    calls = []
    for call in message.calls:
        calls.append({"function": {"name": call.name, "arguments": parse_arguments(call.arguments) or {}}})
    if message.text or not written:
        written.append({"role": message.role, "content": message.text, "tool_calls": calls})
    return written


def _overflow(problem: str) -> ContextOverflow:
    advice = "Send less, or start Ollama with a higher OLLAMA_CONTEXT_LENGTH."
    return ContextOverflow(f"{problem} {advice}", usage=Usage())
