"""`Content`: the bytes of a picture or a document, and what has been read from them."""

from __future__ import annotations

import threading
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

from coterie._documents.kinds import Kind
from coterie._foundation.references import ID_LENGTH

if TYPE_CHECKING:
    from coterie._documents.readers import Facts, Picture, Text


class Content:
    """Get one from `content_of`. Its three readings block, are made once, and may raise `Unreadable`."""

    def __init__(self, id: str, data: bytes, kind: Kind) -> None:
        self.id = id
        self.data = data
        self.kind = kind
        self._readings: dict[str, Any] = {}
        self._lock = threading.Lock()

    def facts(self) -> Facts:
        return cast("Facts", self._reading("inspect"))

    def text(self) -> Text:
        return cast("Text", self._reading("read_text"))

    def pictures(self) -> list[Picture]:
        return cast("list[Picture]", self._reading("read_pictures"))

    def base64(self) -> str:
        return b64encode(self.data).decode()

    def _reading(self, name: str) -> Any:
        from coterie._documents import reading  # Most programs start no reading process.

        with self._lock:
            if name not in self._readings:
                read: Callable[[Kind, bytes], Any] = getattr(reading, name)
                self._readings[name] = read(self.kind, self.data)
            return self._readings[name]


# Runs that hold the same file share one copy of it, and read it once.
_in_use: WeakValueDictionary[str, Content] = WeakValueDictionary()


def content_id(data: bytes) -> str:
    return sha256(data).hexdigest()[:ID_LENGTH]


def content_of(data: bytes, kind: Kind) -> Content:
    id = content_id(data)
    return _in_use.setdefault(id, Content(id, data, kind))
