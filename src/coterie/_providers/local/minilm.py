"""all-MiniLM-L6-v2 on onnxruntime, downloaded once."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from coterie._foundation.errors import ModelError
from coterie._providers.local.settings import Settings

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_FILES = "onnx/model_quantized.onnx", "tokenizer.json"
MAX_TOKENS = 256  # what it was trained on

_lock = threading.Lock()


def embed(texts: Sequence[str]) -> list[Any]:
    """One at a time: the model quantises over a whole batch, so one vector would depend on the others."""
    with _lock:
        session, tokenizer = _load(Settings.read().cache / "models" / REPOSITORY.replace("/", "--"))
    vectors = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, feed)[0][0].mean(axis=0))
    return vectors


@cache
def _load(folder: Path) -> tuple[Any, Any]:
    # Each is read as its library is imported. Both would otherwise report on their use.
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
        session = onnxruntime.InferenceSession(folder / _FILES[0], options, ["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(folder / _FILES[1]))
    except Exception as error:  # neither library's errors share a class
        raise ModelError(
            f"Cannot load the embedding model ({error}). Delete {folder} to fetch it again."
        ) from None
    tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
    return session, tokenizer.compile()


def _download(folder: Path) -> None:
    from coterie._providers.local.hub import Snapshot

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as work:
        if not folder.exists():
            print(f"Downloading {REPOSITORY} (23 MB), once ...", file=sys.stderr, flush=True)
            snapshot = Snapshot(REPOSITORY, Path(work))
            for file in _FILES:
                snapshot.fetch(file)
            snapshot.folder.rename(folder)
