"""Find out, before a request goes to Ollama, whether Ollama would cut its prompt.

Ollama's OpenAI endpoint drops what does not fit the model's context, answers as usual, and has no option
against that. Its own endpoint has one, so a prompt that may be too long is first tried there for one token.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit

from coterie._documents.attachment import Attachment, content_in
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ContextOverflow, ModelError
from coterie._foundation.usage import Usage, estimate_tokens
from coterie._providers.formats.tool_calls import parse_arguments
from coterie._providers.formats.wire_format import openai_result_text
from coterie._providers.transport.http import HttpClient
from coterie._types.messages import Message
from coterie._types.model import Model
from coterie._types.provider import PICTURE_SIZE, Request, request_size

_DEFAULT_CONTEXT = 4096
# A request of this many bytes fits any context that is of use, so the server is not asked about it.
_ALWAYS_FITS = 1024
# The most tokens that a chat template adds to a prompt, and to each of its messages.
_TEMPLATE_TOKENS = 400
_TOKENS_PER_MESSAGE = 16
# Each of these takes at least one token: a few Chinese or Japanese characters, or a word of any other script.
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,8}|[a-zA-Z0-9\x80-\u303f\ua000-\uffff]{1,20}")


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
        """Raise `ContextOverflow` if Ollama would cut this request's prompt, or else Ollama's own error."""
        size = request_size(request)
        pictures = sum(len(_pictures_in(message)) for message in request.messages)
        if size <= _ALWAYS_FITS and not pictures:
            return
        await self._read_size()
        most_tokens = size + _TEMPLATE_TOKENS + _TOKENS_PER_MESSAGE * len(request.messages)
        if self.reported and most_tokens <= self.reported and not pictures:
            return

        trial = self._trial_request(request)
        answer, failure = await self._client.fetch(f"{self._root}/api/chat", trial)
        await self._read_size()  # The trial has loaded the model, if it was not loaded before.
        if isinstance(failure, ContextOverflow):
            raise self._does_not_fit()
        match answer:
            case {"done": True}:
                self._require_uncut(trial, answer.get("prompt_eval_count"))
                return
            case {"error": str()} if failure and failure.retryable:
                raise failure

        # A gateway in front of Ollama may serve only the OpenAI endpoint, and then an estimate must do.
        # If the prompt seems to fit, the request itself will show whether anything else is wrong.
        assumed = self.reported or self._configured_size()
        tokens = int(estimate_tokens(size + PICTURE_SIZE * pictures, bytes_per_token=3))
        if tokens <= assumed:
            return
        if failure and not _lacks_endpoint(failure):
            raise failure
        raise _may_not_fit(f"about {tokens:,}", assumed)

    def _require_uncut(self, trial: dict[str, Any], tokens_read: Any) -> None:
        """Raise `ContextOverflow` if a trial passed only because the server ignores `truncate`."""
        tokens_read = tokens_read if isinstance(tokens_read, int) else 0
        texts = [message["content"] for message in trial["messages"]]
        fewest_tokens = sum(len(_AT_LEAST_A_TOKEN.findall(text)) for text in texts)
        if self.reported:
            if max(fewest_tokens, tokens_read) >= self.reported:
                raise self._does_not_fit()
        elif fewest_tokens > max(self._configured_size(), tokens_read):
            raise _may_not_fit(f"at least {fewest_tokens:,}", self._configured_size())

    def _does_not_fit(self) -> ContextOverflow:
        context = f"its context of {self.reported:,} tokens" if self.reported else "its context"
        return _overflow(f"cannot fit the prompt in {context}.")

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
    pictures = _pictures_in(message)
    if message.text or pictures or not written:
        written.append({"role": message.role, "content": message.text, "tool_calls": calls})
    if pictures:
        written[-1]["images"] = [content_in(picture).base64() for picture in pictures]
    return written


def _pictures_in(message: Message) -> list[Attachment]:
    return [*message.attachments, *(each for result in message.results for each in result.attachments)]


def _lacks_endpoint(failure: ModelError) -> bool:
    """Return whether a failure says that there is no such path. Ollama's own 404 is about the model."""
    if failure.status == 404:
        return re.search(r"\bmodel\b", failure.message) is None
    return failure.status in (301, 302, 303, 307, 308, 405, 501)


def _may_not_fit(tokens: str, assumed_size: int) -> ContextOverflow:
    return _overflow(
        f"would cut a prompt of {tokens} tokens, if its context is {assumed_size:,} tokens. "
        "If it is larger, set the model's context_window, or OLLAMA_CONTEXT_LENGTH here."
    )


def _overflow(problem: str) -> ContextOverflow:
    advice = "Send less, or start Ollama with a higher OLLAMA_CONTEXT_LENGTH."
    return ContextOverflow(f"{problem} {advice}", usage=Usage())
