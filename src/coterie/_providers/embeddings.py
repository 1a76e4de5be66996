"""Turn texts into vectors, on this machine or on any server that has OpenAI's `/embeddings`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.extras import require_extra
from coterie._foundation.usage import Usage
from coterie._providers.address import prefix_of
from coterie._providers.formats.wire_format import usage_if_plausible
from coterie._providers.registry import ProviderRegistry, parse_model
from coterie._providers.remote import RemoteProvider
from coterie._providers.retry import RetryPolicy
from coterie._providers.transport.http import ConnectionPool
from coterie._types.model import Model

TEXTS_PER_REQUEST = 64
# Each text is cut to this length, which fits the 8,192 tokens that most embedding models take.
MAX_CHARACTERS = 6000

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


class EmbeddingModel(RemoteProvider):
    """An embedding model on a server. It has the address, prices and rate limits of any other model."""

    def cost(self, usage: Usage) -> float | None:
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

        max_tokens = _TOKENS_PER_VECTOR * len(request.texts)
        try:
            await self._client.post("/embeddings", body, max_tokens=max_tokens, on_event=read_response)
        except ModelError as error:
            failure = self._handle_failure(error, has_schema=False)
            problem = failure.message.removeprefix(self.label)
            failure.message = f"The embedding model {self._model.name}{problem}"
            raise failure from None
        self._limiter.record_success(self._model.name)
        request.vectors = [vectors_by_index.get(index) for index in range(len(vectors_by_index))]
        return usage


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

    Raises:
        ConfigError: If the model cannot embed.
    """

    def __init__(self, choice: str | Model) -> None:
        model = parse_model(choice, {}) if isinstance(choice, str) else choice
        self._remote_model: Model | None = None
        self.label = "local"
        if isinstance(model, Model):
            if prefix_of(model) == "anthropic":
                raise ConfigError(
                    "Anthropic's API has no embeddings. Use 'local', or an OpenAI-compatible model."
                )
            self._remote_model = model
            self.label = model.name
        elif model:
            raise ConfigError("The only local embedding model is 'local', which is all-MiniLM-L6-v2.")

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        """Return a unit vector for each text, as the bytes of its float32 numbers.

        Raises:
            ModelError: If the model fails, or does not give one vector for each text.
            BudgetExceeded: If this is a step of a run whose budget has no room for a request.
        """
        packages = ["numpy"]
        if not self._remote_model:
            packages += ["onnxruntime", "tokenizers", "huggingface_hub"]
        require_extra("memory", "Recall with embeddings", *packages)

        cut_texts = [text[:MAX_CHARACTERS] for text in texts]
        starts = range(0, len(texts), TEXTS_PER_REQUEST)
        batches = [cut_texts[start : start + TEXTS_PER_REQUEST] for start in starts]
        if not self._remote_model:
            return await self._embed_locally(batches)

        meter = current_meter.get()
        work = self._embed_remotely(self._remote_model, batches, meter)
        if meter is None or meter.loop is asyncio.get_running_loop():
            return await work
        # A sync tool has come here from a loop of its own, and a run's accounts belong to the run's.
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, meter.loop))

    async def _embed_locally(self, batches: list[list[str]]) -> list[bytes]:
        from coterie._providers.local import minilm  # It imports numpy, which is optional.

        unit_vectors: list[bytes] = []
        for texts in batches:
            vectors = await asyncio.to_thread(minilm.embed, texts)
            unit_vectors += self._normalise(vectors, expected_count=len(texts))
        return unit_vectors

    async def _embed_remotely(
        self, choice: Model, batches: list[list[str]], meter: Meter | None
    ) -> list[bytes]:
        if ProviderRegistry.real_calls_forbidden:
            raise ConfigError(f"A call to {self.label} was stopped by forbid_real_calls().")
        send = meter.send if meter else _send_outside_a_run
        unit_vectors: list[bytes] = []
        pool = ConnectionPool()
        try:
            model = EmbeddingModel(choice, pool)
            model.check()
            for texts in batches:
                unit_vectors += self._normalise(await send(model, texts), expected_count=len(texts))
        finally:
            await pool.close()
        return unit_vectors

    def _normalise(self, vectors: list[Any], expected_count: int) -> list[bytes]:
        """Check what the model gave, and scale each vector to a length of one."""
        import numpy as np

        problem = f"The embedding model {self.label} did not send one vector for each text."
        try:
            matrix = np.array(vectors, dtype=_FLOAT32)
        except (ValueError, TypeError):
            raise ModelError(problem) from None
        has_right_shape = matrix.ndim == 2 and len(matrix) == expected_count and matrix.size > 0
        if not has_right_shape or not np.isfinite(matrix).all():
            raise ModelError(problem)
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), _MIN_NORM)
        return [row.tobytes() for row in matrix]


async def _send_outside_a_run(model: EmbeddingModel, texts: list[str]) -> list[Any]:
    request = EmbeddingRequest(texts)
    policy = RetryPolicy(model.retries)
    while True:
        try:
            async with model.request_slot():
                await model.embed(request)
            return request.vectors
        except ModelError as error:
            delay = policy.delay_after(error)
            if delay is None:
                raise
            await asyncio.sleep(delay)
