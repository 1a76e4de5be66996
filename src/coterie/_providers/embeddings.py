"""Turn texts into vectors, on this machine or on any server that has OpenAI's `/embeddings`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.extras import require_extra
from coterie._providers.address import prefix_of, resolve_address
from coterie._providers.registry import ProviderRegistry, parse_model
from coterie._providers.retry import FEW_RETRIES, RetryPolicy
from coterie._providers.transport.http import ConnectionPool, HttpClient
from coterie._types.model import Model

TEXTS_PER_REQUEST = 64
# Each text is cut to this length, which fits the 8,192 tokens that most embedding models take.
MAX_CHARACTERS = 6000

# The client limits the size of a response by its tokens. A vector is allowed the room of this many.
_TOKENS_PER_VECTOR = 100
_FLOAT32 = "<f4"
# A vector of zeros is divided by this in place of its length.
_MIN_NORM = 1e-12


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
        """
        packages = ["numpy"]
        if not self._remote_model:
            packages += ["onnxruntime", "tokenizers", "huggingface_hub"]
        require_extra("memory", "Recall with embeddings", *packages)

        unit_vectors: list[bytes] = []
        pool = ConnectionPool()
        try:
            for start in range(0, len(texts), TEXTS_PER_REQUEST):
                batch = [text[:MAX_CHARACTERS] for text in texts[start : start + TEXTS_PER_REQUEST]]
                if self._remote_model:
                    vectors = await self._embed_remotely(self._remote_model, batch, pool)
                else:
                    vectors = await self._embed_locally(batch)
                unit_vectors += self._normalise(vectors, expected_count=len(batch))
        finally:
            await pool.close()
        return unit_vectors

    async def _embed_locally(self, texts: list[str]) -> list[Any]:
        from coterie._providers.local import minilm  # It imports numpy, which is optional.

        return await asyncio.to_thread(minilm.embed, texts)

    async def _embed_remotely(self, model: Model, texts: list[str], pool: ConnectionPool) -> list[Any]:
        if ProviderRegistry.real_calls_forbidden:
            raise ConfigError(f"A call to {self.label} was stopped by forbid_real_calls().")
        address = resolve_address(model, self.label)
        client = HttpClient(
            pool, address, connect_timeout=model.connect_timeout, idle_timeout=model.idle_timeout
        )
        body = {**model.settings, "model": model.name, "input": texts}
        max_tokens = _TOKENS_PER_VECTOR * len(texts)
        vectors_by_index = {}

        def collect_vectors(response: Any) -> None:
            for position, row in enumerate(response["data"]):
                vectors_by_index[row.get("index", position)] = row["embedding"]

        policy = RetryPolicy(FEW_RETRIES if model.retries is None else model.retries)
        while True:
            try:
                await client.post("/embeddings", body, max_tokens=max_tokens, on_event=collect_vectors)
                return [vectors_by_index.get(index) for index in range(len(vectors_by_index))]
            except ModelError as error:
                delay = policy.delay_after(error)
                if delay is None:
                    problem = address.hide_key(error.message)
                    raise ModelError(f"The embedding model {self.label} {problem}") from None
                await asyncio.sleep(delay)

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
