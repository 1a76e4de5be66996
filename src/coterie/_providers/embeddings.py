"""Turn texts into vectors, on this machine or on any server that has OpenAI's `/embeddings`."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from coterie._foundation.errors import ConfigError, ContextOverflow, ModelError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.usage import Usage
from coterie._providers.address import api_of
from coterie._providers.formats.wire_format import usage_if_plausible
from coterie._providers.registry import ProviderRegistry, parse_model
from coterie._providers.remote import RemoteProvider
from coterie._providers.retry import RetryPolicy
from coterie._providers.terms import cost_in
from coterie._providers.transport.http import ConnectionPool
from coterie._types.bound_provider import NO_SETTINGS
from coterie._types.model import Model

# It is given a model's label, and what one request to it used.
OnBill = Callable[[str, Usage], Awaitable[None]]

TEXTS_PER_REQUEST = 64
# Each text is cut to this length, which fits the 8,192 tokens that most embedding models take.
MAX_CHARACTERS = 6000
# Any model takes a text of this length, so a server that refuses one has another reason.
_MIN_CHARACTERS = 64

# Servers agree on no code for a request that is too large, and some give no reason. So a refusal with one of
# these statuses is taken for that, unless it names the key, the model or a setting.
_REFUSAL_STATUSES = (400, 422)
_OTHER_CAUSE = re.compile(
    r"api.?key|dimension|encoding_format|input_type|unrecognized|"
    r"(invalid|unknown|unsupported) model|model.{0,80}(not found|not exist)",
    re.IGNORECASE,
)
# These words are said of a setting and of a size alike, so the rest of the message decides.
_NOT_SUPPORTED = re.compile(r"unsupported|not support", re.IGNORECASE)
_SPEAKS_OF_SIZE = re.compile(
    r"\b(tokens|characters|length|long(er)?|size|limit|batch\w*|exceed\w*|multiple|more than)\b",
    re.IGNORECASE,
)
_COUNT_OF_INPUT = re.compile(r"\d[ -](tokens?|characters|inputs|texts|items)\b", re.IGNORECASE)
# llama.cpp and Ollama refuse with 500, and OpenAI with 429 if a request alone is over a minute's allowance.
_TOO_LARGE = re.compile(
    r"too (large|big)|too many (tokens|inputs)|batch size|(input|context) length", re.IGNORECASE
)
_REQUEST_OVER_RATE_LIMIT = "Request too large"

# The client limits the size of a response by its tokens. A vector is allowed the room of this many.
_TOKENS_PER_VECTOR = 100
# The most tokens that a server adds to a text, to mark its start and its end.
_TOKENS_PER_TEXT = 4
_FLOAT32 = "<f4"
# A vector of zeros is divided by this in place of its length.
_MIN_NORM = 1e-12


@dataclass(slots=True)
class EmbeddingRequest:
    """The texts of one request, and their vectors once it has been answered."""

    texts: list[str]
    vectors: list[Any] = field(default_factory=list)

    @property
    def max_tokens(self) -> int:
        """An upper bound on its tokens. No tokeniser makes more than one token of a byte."""
        return sum(len(text.encode(errors="replace")) + _TOKENS_PER_TEXT for text in self.texts)


class RequestTooLarge(ModelError):
    """A server has refused a request, and may take one with fewer texts or shorter ones."""


class EmbeddingModel(RemoteProvider):
    """An embedding model on a server. It has the address, prices and rate limits of any other model."""

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        return super().cost(replace(usage, output_tokens=0))

    async def embed(self, request: EmbeddingRequest) -> Usage | None:
        """Make one attempt, fill in the request's vectors, and return the usage if the server gave any."""
        body = {**self._model.settings, "model": self._model.name, "input": request.texts}
        vectors_by_index = {}
        usage = None

        def read_response(response: Any) -> None:
            nonlocal usage
            for position, row in enumerate(response["data"]):
                vectors_by_index[row.get("index", position)] = row["embedding"]
            counts = response.get("usage") or {}
            tokens = int(counts.get("prompt_tokens") or counts.get("total_tokens") or 0)
            usage = usage_if_plausible(Usage(1, tokens))
            if usage:
                reported_cost = cost_in(counts)
                usage = replace(usage, cost=self.cost(usage) if reported_cost is None else reported_cost)

        max_tokens = _TOKENS_PER_VECTOR * len(request.texts)
        try:
            await self._client.post("/embeddings", body, max_tokens=max_tokens, on_event=read_response)
        except ModelError as error:
            is_too_large = _may_be_too_large(error)
            failure = self._handle_failure(error)
            problem = failure.message.removeprefix(self.label)
            failure.message = f"The embedding model {self._model.name}{problem}"
            if is_too_large:
                raise RequestTooLarge(failure.message, status=error.status, usage=error.usage) from None
            raise failure from None
        self._limiter.record_success(self._model.name)
        request.vectors = [vectors_by_index.get(index) for index in range(len(vectors_by_index))]
        return usage


def _may_be_too_large(error: ModelError) -> bool:
    if isinstance(error, ContextOverflow) or error.status == 413:
        return True
    if error.status == 429:
        return _REQUEST_OVER_RATE_LIMIT in error.message
    if error.status in _REFUSAL_STATUSES and not _names_another_cause(error.message):
        return True
    return error.status in (*_REFUSAL_STATUSES, 500) and bool(_TOO_LARGE.search(error.message))


def _names_another_cause(message: str) -> bool:
    if _COUNT_OF_INPUT.search(message):
        return False
    if _OTHER_CAUSE.search(message):
        return True
    return bool(_NOT_SUPPORTED.search(message)) and not _SPEAKS_OF_SIZE.search(message)


class Meter(Protocol):
    """Makes embedding requests under a run's budget, on that run's event loop."""

    loop: asyncio.AbstractEventLoop

    async def send(self, model: EmbeddingModel, texts: list[str]) -> list[Any]:
        """Return the vectors of one request's texts."""


# A run sets this around each of its steps.
current_meter: ContextVar[Meter | None] = ContextVar("coterie_embedding_meter", default=None)
# This is true while texts that were stored earlier are embedded, which is done once for all runs.
is_backlog: ContextVar[bool] = ContextVar("coterie_embedding_backlog", default=False)


class Embedder:
    """Embeds texts with one model.

    Attributes:
        label: The model's name alone, so that stored vectors stay valid if it moves to another server.
        source: A hash of the model's name and settings, which decide what vectors it gives.
        server: The provider and the address that the user named, or "" for the local model.
        is_remote: Whether it is on a server.

    Raises:
        ConfigError: If the model cannot embed.
    """

    def __init__(self, choice: str | Model) -> None:
        model = parse_model(choice, {}) if isinstance(choice, str) else choice
        self._remote_model: Model | None = None
        self.label = "local"
        self.server = ""
        if isinstance(model, Model):
            if api_of(model) == "anthropic":
                raise ConfigError(
                    "Anthropic's API has no embeddings. Use 'local', or an OpenAI-compatible model."
                )
            self._remote_model = model
            self.label = model.name
            self.server = f"{model.provider} {model.base_url}"
        elif model:
            raise ConfigError("The only local embedding model is 'local', which is all-MiniLM-L6-v2.")
        self.is_remote = self._remote_model is not None
        settings = self._remote_model.settings if self._remote_model else {}
        self.source = digest(encode_json([self.label, settings]))

        # These two are learned from the server's refusals.
        self._texts_per_request = TEXTS_PER_REQUEST
        self._longest_in_batch = MAX_CHARACTERS

    async def embed_some(self, texts: Mapping[str, str], on_bill: OnBill | None = None) -> dict[str, bytes]:
        """Embed as many texts as one request can hold, which is at least one. Both mappings are by any names.

        Each vector has a length of one, and is given as the bytes of its float32 numbers. The caller keeps
        them before it asks for more, so that a failure wastes nothing that was paid for.

        Within a run, that is charged for each request. Outside one, `on_bill` is told of it.

        Raises:
            ModelError: If the model fails, or does not give one vector for each text.
            BudgetExceeded: If this is a step of a run whose budget has no room for a request.
        """
        packages = ["numpy"]
        if not self._remote_model:
            packages += ["onnxruntime", "tokenizers", "huggingface_hub"]
        require_extra("memory", "Recall with embeddings", *packages)

        cut_texts = {name: text[:MAX_CHARACTERS] for name, text in texts.items()}
        if not self._remote_model:
            return await self._embed_locally(self._next_batch(cut_texts))

        meter = current_meter.get()
        work = self._embed_remotely(self._remote_model, cut_texts, meter, on_bill)
        if meter is None or meter.loop is asyncio.get_running_loop():
            return await work
        # A sync tool has come here from a loop of its own, and a run's accounts belong to the run's.
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, meter.loop))

    def _next_batch(self, texts: dict[str, str]) -> dict[str, str]:
        """Return the texts of the next request. One that may be too long goes last, and alone."""
        names = [name for name, text in texts.items() if len(text) <= self._longest_in_batch]
        if not names:
            names = [next(iter(texts))]
        return {name: texts[name] for name in names[: self._texts_per_request]}

    async def _embed_locally(self, batch: dict[str, str]) -> dict[str, bytes]:
        from coterie._providers.local import minilm  # It imports numpy, which is optional.

        return self._normalise(await asyncio.to_thread(minilm.embed, list(batch.values())), list(batch))

    async def _embed_remotely(
        self, choice: Model, texts: dict[str, str], meter: Meter | None, on_bill: OnBill | None
    ) -> dict[str, bytes]:
        if ProviderRegistry.real_calls_forbidden:
            raise ConfigError(f"A call to {self.label} was stopped by forbid_real_calls().")
        pool = ConnectionPool()
        try:
            model = EmbeddingModel(choice, pool)
            model.check()
            send = meter.send if meter else partial(_send_outside_a_run, on_bill)
            return await self._send_what_fits(partial(send, model), texts)
        finally:
            await pool.close()

    async def _send_what_fits(
        self, send: Callable[[list[str]], Awaitable[list[Any]]], texts: dict[str, str]
    ) -> dict[str, bytes]:
        """Send a batch. While the server refuses it, halve the batch, and then its one text."""
        batch = self._next_batch(texts)
        was_cut = False
        while True:
            try:
                vectors = await send(list(batch.values()))
                break
            except RequestTooLarge as refusal:
                name, text = next(iter(batch.items()))
                if len(batch) > 1:
                    self._texts_per_request = (len(batch) + 1) // 2
                    batch = self._next_batch(batch)
                elif len(text) > _MIN_CHARACTERS:
                    batch = {name: text[: len(text) // 2]}
                    was_cut = True
                else:
                    self._texts_per_request = TEXTS_PER_REQUEST
                    raise ModelError(refusal.message, status=refusal.status, usage=refusal.usage) from None
        if was_cut:
            self._learn_from_cut(len(batch[name]))
        return self._normalise(vectors, list(batch))

    def _learn_from_cut(self, accepted_length: int) -> None:
        """Keep longer texts out of batches. Each is still tried whole, since it may have fewer tokens."""
        # A text that was refused alone may be all that was wrong with the batches that it was in.
        if accepted_length * 2 <= self._longest_in_batch:
            self._texts_per_request = TEXTS_PER_REQUEST
            self._longest_in_batch = accepted_length

    def _normalise(self, vectors: list[Any], names: list[str]) -> dict[str, bytes]:
        """Check what the model gave, and scale each vector to a length of one."""
        import numpy as np

        problem = f"The embedding model {self.label} did not send one vector for each text."
        try:
            matrix = np.array(vectors, dtype=_FLOAT32)
        except (ValueError, TypeError):
            raise ModelError(problem) from None
        has_right_shape = matrix.ndim == 2 and len(matrix) == len(names) and matrix.size > 0
        if not has_right_shape or not np.isfinite(matrix).all():
            raise ModelError(problem)
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), _MIN_NORM)
        return {name: row.tobytes() for name, row in zip(names, matrix, strict=True)}


async def _send_outside_a_run(on_bill: OnBill | None, model: EmbeddingModel, texts: list[str]) -> list[Any]:
    request = EmbeddingRequest(texts)
    policy = RetryPolicy(model.retries)

    async def report(billed: Usage | None) -> None:
        worst_case = Usage(1, request.max_tokens, estimated=True)
        usage = billed or replace(worst_case, cost=model.cost(worst_case))
        if on_bill and (usage.calls or usage.tokens):
            await on_bill(model.label, usage)

    while True:
        try:
            async with model.request_slot():
                billed = await model.embed(request)
            await report(billed)
            return request.vectors
        except ModelError as error:
            await report(error.usage)
            delay = policy.delay_after(error)
            if delay is None:
                raise
            await asyncio.sleep(delay)
