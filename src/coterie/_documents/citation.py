"""`Citation`: a quote that an answer rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from coterie._foundation.jsonvalue import without_docstring

# This is the name of the step that checks an answer's citations. Traces find them by it.
CHECK_STEP = "check_citations"


class Citation(BaseModel):
    """A quote from a file. Use it anywhere in an agent's `output`, and the agent can invent none.

    The quote must stand in that file, spacing aside, or the answer is asked for again. The file is one of the
    run's attachments, or is in a folder that the run reads through `Files`.

    Attributes:
        file: The attachment's name, or the file's path within its folder.
        quote: The words, as the file has them.
        lines: The numbers of the quote's first and last line, or None in a file that has pages.
        page: The number of the page or slide on which it begins, or None in a file that has none.

    Example:
        ```python
        from pathlib import Path

        from coterie import Agent, Citation, Files, run_sync
        from coterie.testing import ScriptedModel

        Path("leave.md").write_text("Staff get 25 days of holiday.")
        clerk = Agent("clerk", tools=[Files(".")], output=Citation)

        model = ScriptedModel({"file": "leave.md", "quote": "25 days of holiday"})
        assert run_sync(clerk, "How much holiday do I get?", model=model).output.lines == (1, 1)
        ```
    """

    model_config = ConfigDict(json_schema_extra=without_docstring, defer_build=True)

    # A model is shown these descriptions, and stored runs hold hashes of them.
    file: str = Field(description="The name of the file or the attachment.")
    quote: str = Field(description="A sentence or a phrase, copied from it word for word.")
    lines: SkipJsonSchema[tuple[int, int] | None] = None
    page: SkipJsonSchema[int | None] = None

    def __init__(self, /, *args: str, **values: Any) -> None:
        if len(args) > 2:
            raise TypeError("Citation takes a file and a quote.")
        super().__init__(**dict(zip(("file", "quote"), args, strict=False)), **values)

    # Pydantic need not call this constructor, which only names its arguments.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def citations_in(value: Any) -> Iterator[Citation]:
    """Yield each citation within a value, in order."""
    if isinstance(value, Citation):
        yield value
    children: Any = ()
    if isinstance(value, BaseModel):
        children = [child for _, child in value]
    elif is_dataclass(value) and not isinstance(value, type):
        children = [getattr(value, field.name, None) for field in fields(value)]
    elif isinstance(value, Mapping):
        children = value.values()
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes | Iterator):
        children = value
    for child in children:
        yield from citations_in(child)
