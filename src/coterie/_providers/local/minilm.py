"""The local embedding model: all-MiniLM-L6-v2 on onnxruntime, downloaded on first use."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from coterie._foundation.errors import ModelError
from coterie._providers.local.settings import LocalSettings

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# A text is cut to this many tokens, the length that the model was trained on.
MAX_TOKENS = 256

_WEIGHTS_FILE = "onnx/model_quantized.onnx"
_TOKENIZER_FILE = "tokenizer.json"

_loading_lock = threading.Lock()


class _LoadedModel(NamedTuple):
    session: Any
    tokenizer: Any


def embed(texts: Sequence[str]) -> list[Any]:
    """Return a vector for each text. Raises `ModelError` if the model cannot be fetched or loaded."""
    with _loading_lock:
        model = _load(LocalSettings.read().cache / "models" / REPOSITORY.replace("/", "--"))
    # The model quantises over a whole batch, so in a batch one text's vector would depend on the others.
    return [_embed_one(model, text) for text in texts]


def _embed_one(model: _LoadedModel, text: str) -> Any:
    """Return the mean of the vectors of a text's tokens."""
    token_ids = np.array([model.tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {
        "input_ids": token_ids,
        "attention_mask": np.ones_like(token_ids),
        "token_type_ids": np.zeros_like(token_ids),
    }
    hidden_states = model.session.run(None, inputs)[0]
    return hidden_states[0].mean(axis=0)


@cache
def _load(folder: Path) -> _LoadedModel:
    # Both libraries would report on their use. Each reads its variable as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    if not folder.exists():
        try:
            _download(folder)
        except OSError as error:
            raise ModelError(f"Cannot keep the embedding model in {folder}: {error.strerror}.") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(folder / _WEIGHTS_FILE, options, ["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER_FILE))
    except Exception as error:  # The errors of these libraries share no narrower class.
        raise ModelError(
            f"Cannot load the embedding model ({error}). Delete {folder} to fetch it again."
        ) from None
    tokenizer.padding = None
    tokenizer.truncation = Truncation(MAX_TOKENS)
    return _LoadedModel(session, tokenizer.compile())


def _download(folder: Path) -> None:
    """Download the model beside its folder and then rename it, so that the folder is whole if it exists."""
    from coterie._providers.local.hub import Snapshot

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as work_folder:
        if folder.exists():
            return  # Another process downloaded it while we waited for the lock.
        print(f"Downloading {REPOSITORY} (23 MB), once ...", file=sys.stderr, flush=True)
        snapshot = Snapshot(REPOSITORY, Path(work_folder))
        snapshot.fetch(_WEIGHTS_FILE)
        snapshot.fetch(_TOKENIZER_FILE)
        snapshot.folder.rename(folder)
