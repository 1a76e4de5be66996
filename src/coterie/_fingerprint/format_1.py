"""How a built-in step is known, and any step of store format 1: by its own source and its closure."""

from __future__ import annotations

import inspect
from functools import lru_cache
from textwrap import dedent
from types import CodeType

from coterie._foundation.jsonvalue import digest
from coterie._types.builtin_steps import as_builtin
from coterie._types.effects import Step


def source_version(step: Step) -> str:
    """Return `StepEnded.source` for an outcome that has no `depends_on`."""
    body = step.function.body
    builtin = as_builtin(body)
    code = getattr(body, "__code__", None)
    if builtin:
        version = builtin.version
    elif isinstance(code, CodeType):
        version = _source_hash(code)
    else:
        version = ""
    return version + step.closure.hash


@lru_cache(maxsize=1024)
def _source_hash(code: CodeType) -> str:
    try:
        text = dedent(inspect.getsource(code))
    except (OSError, SyntaxError):  # It has no file, as at an interactive prompt.
        constants = [constant for constant in code.co_consts if isinstance(constant, str | int | float)]
        text = repr((code.co_code, code.co_names, constants))
    return digest(text.encode(errors="replace"))[:12]
