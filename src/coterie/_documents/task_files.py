"""Adding files to a task by their paths, as `--attach` and a batch over a folder do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coterie._documents.attachment import Attachment, unchecked_attachment
from coterie._documents.limits import MAX_BYTES, MAX_TEXT_BYTES
from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import open_bytes, read_rest, read_text

# Stored runs hold this text in their tasks, by which a batch's rows are recognised.
_TEXT_FILE = "[File: {name}]\n{text}\n[End of {name}]"
_TEXT_FILE_IN_A_TASK = re.compile(
    r"^\[File: ([^\n]{1,500})\]\n(.*?)\n\[End of \1\]", re.DOTALL | re.MULTILINE
)
_TEXT_SUFFIXES = (
    ".txt",
    ".md",
    ".markdown",
    ".rst",
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".html",
    ".eml",
    ".log",
)


def load_for_task(path: Path, name: str) -> Attachment | str:
    """Return a file as an attachment, which a run checks before any call. A text file gives its text.

    Raises:
        ConfigError: If it is missing, mislabelled, too large or of another kind.
    """
    if path.suffix.lower() in _TEXT_SUFFIXES:
        text = read_text(path, MAX_TEXT_BYTES)
        if "\0" in text or text.startswith("%PDF"):
            raise ConfigError(f"{name} is labelled as text, but is not. Correct its name.")
        if not text.strip():
            raise ConfigError(f"{name} is empty.")
        return _TEXT_FILE.format(name=name, text=text.rstrip())
    with open_bytes(path, MAX_BYTES) as file:
        return unchecked_attachment(read_rest(file, path, MAX_BYTES), name)


def with_files(task: Any, files: Sequence[Attachment | str]) -> Any:
    """Return a task followed by files. The task may be None, and one file is then the whole of it."""
    parts = [*([] if task is None else [task]), *files]
    if all(isinstance(part, str) for part in parts):
        return "\n\n".join(map(str, parts))
    return parts[0] if len(parts) == 1 else parts


def text_files_in(task: Any) -> dict[str, str]:
    """Return the text of each text file that has been added to a task, by its name."""
    parts = task if isinstance(task, list | tuple) else [task]
    texts = [part for part in parts if isinstance(part, str) and "\n[End of " in part]
    return dict(found for text in texts for found in _TEXT_FILE_IN_A_TASK.findall(text))
