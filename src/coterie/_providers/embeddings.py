"""Turning texts into vectors: on this machine, or on any server with OpenAI's /embeddings."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.extras import require_extra
from coterie._providers.address import locate, prefix_of
from coterie._providers.errors import A_FEW_TIMES
from coterie._providers.registry import ProviderRegistry, parse_model
from coterie._providers.retry import RetryPolicy
from coterie._providers.transport.http import Endpoint
from coterie._providers.transport.network import Connections
from coterie._types.model import Model

BATCH = 64
MAX_CHARACTERS = 6000  # of each text, which fits the usual 8,192 tokens


class Embedder:
    """Raises `ConfigError` for a model that cannot embed."""

    def __init__(self, choice: str | Model) -> None:
        model = parse_model(choice, {}) if isinstance(choice, str) else choice
        if isinstance(model, str) and model:
            raise ConfigError("The only local embedding model is 'local', which is all-MiniLM-L6-v2.")
        self._model = model if isinstance(model, Model) else None
        if self._model and prefix_of(self._model) == "anthropic":
            raise ConfigError(
                "Anthropic's API has no embeddings. Use 'local', or an OpenAI-compatible model."
            )
        # By name alone, so that the same model may move to another server.
        self.label = self._model.name if self._model else "local"

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        """A unit vector of float32 for each. Raises `ModelError`."""
        needs = () if self._model else ("onnxruntime", "tokenizers", "huggingface_hub")
        require_extra("memory", "Recall with embeddings", "numpy", *needs)
        vectors: list[bytes] = []
        connections = Connections()
        try:
            for start in range(0, len(texts), BATCH):
                some = [text[:MAX_CHARACTERS] for text in texts[start : start + BATCH]]
                vectors += self._units(await self._made(some, connections), len(some))
        finally:
            await connections.close()
        return vectors

    async def _made(self, texts: list[str], connections: Connections) -> Any:
        if (model := self._model) is None:
            from coterie._providers.local.minilm import embed

            return await asyncio.to_thread(embed, texts)
        if ProviderRegistry.real_calls_forbidden:
            raise ConfigError(f"A call to {self.label} was stopped by forbid_real_calls().")
        address = locate(model, self.label)
        endpoint = Endpoint(connections, address, model.connect_timeout, model.idle_timeout)
        body, rows = {**model.settings, "model": model.name, "input": texts}, {}
        policy = RetryPolicy(A_FEW_TIMES if model.retries is None else model.retries)

        def on_reply(reply: Any) -> None:
            for number, row in enumerate(reply["data"]):
                rows[row.get("index", number)] = row["embedding"]

        while True:
            try:
                await endpoint.post("/embeddings", body, 100 * len(texts), on_reply)
                return [rows.get(index) for index in range(len(rows))]
            except ModelError as error:
                delay = policy.delay_after(error)
                if delay is None:
                    raise ModelError(f"The embedding model {self.label} {error.message}") from None
                await asyncio.sleep(delay)

    def _units(self, rows: Any, count: int) -> list[bytes]:
        import numpy as np

        try:
            matrix = np.array(rows, dtype="<f4")
        except (ValueError, TypeError):
            matrix = np.empty(0, "<f4")
        if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not np.isfinite(matrix).all():
            raise ModelError(f"The embedding model {self.label} did not send one vector for each text.")
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
        return [row.tobytes() for row in matrix]
