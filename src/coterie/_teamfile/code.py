"""The Python that `file.py:name` refers to."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import symtable
import sys
import traceback
from collections.abc import Callable
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import digest
from coterie._foundation.names import did_you_mean
from coterie._types.events import Failure

_REFERENCE = re.compile(r"(.+\.py)\s*:\s*(\w+)", re.IGNORECASE)


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text.strip()))


class Code:
    """Finds names in files under `folder`. Without `execute`, it only reads them, and gives stand-ins."""

    def __init__(self, folder: Path, *, execute: bool, on_load: Callable[[Path], None] | None = None) -> None:
        self._folder = folder
        self._execute = execute
        self._on_load = on_load
        self._namespaces: dict[Path, dict[str, Any]] = {}

    def beside(self, model: str) -> str:
        """A model string, with the path of a local model that lies beside the team file made absolute."""
        prefix, _, name = model.partition(":")
        if prefix.lower() == "local" and name and os.path.exists(path := self._folder / name):  # noqa: PTH110
            return f"local:{path.resolve()}"
        return model

    def path(self, written: str) -> str:
        """A path as a team file means it: relative to that file."""
        return str(self._folder / os.path.expanduser(written.replace("\\", "/")))  # noqa: PTH111

    def find(self, reference: str) -> Any:
        """Raises `ConfigError`."""
        match = _REFERENCE.fullmatch(reference.strip())
        if not match:
            raise ConfigError(f"{reference!r:.80} should name Python code as file.py:name.")
        file, name = match.groups()
        path = (self._folder / Path(file.replace("\\", "/")).expanduser()).resolve()
        if path not in self._namespaces:
            if not path.is_file():
                raise ConfigError(f"There is no file {path}.")
            if self._on_load:
                self._on_load(path)
            try:
                self._namespaces[path] = vars(_run(path)) if self._execute else _read(path)
            except (Exception, SystemExit) as error:
                raise ConfigError(f"{_where(error, path)}: {_what(error)}") from error
        names = self._namespaces[path]
        if name not in names and "*" in names:
            return _stand_in(name)
        if name not in names:
            raise ConfigError(
                f"{file} has no {name!r}. {did_you_mean(name, [n for n in names if n[0] != '_'])}"
            )
        return names[name]


def _run(path: Path) -> ModuleType:
    # Under its own name where that is free, so that `import tools` in a neighbour gives the same classes.
    name = path.stem
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    known = sys.modules.get(name)
    if known and getattr(known, "__file__", None) == str(path):
        if vars(known).get("__coterie_source__", path.read_bytes()) == path.read_bytes():
            return known
    elif (
        known
        or not name.isidentifier()
        or getattr(importlib.util.find_spec(name), "origin", None) != str(path)
    ):
        name = f"coterie_team_{digest(bytes(path))}"
    module = sys.modules[name] = ModuleType(name)
    source = path.read_bytes()
    vars(module).update(__file__=str(path), __coterie_source__=source)
    try:
        # Compiled from source: cached bytecode misses an edit of the same length made within a second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _read(path: Path) -> dict[str, Any]:
    source = decode_source(path.read_bytes())
    symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    names = [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]
    tree = ast.parse(source)
    starred = any(isinstance(each, ast.alias) and each.name == "*" for each in ast.walk(tree))
    plain = {each.name for each in tree.body if _is_plain_function(each)}  # type: ignore[attr-defined]
    return {each: _stand_in(each, plain=each in plain) for each in [*names, *"*" * starred]}


def _is_plain_function(node: ast.stmt) -> bool:
    if not isinstance(node, ast.AsyncFunctionDef):
        return isinstance(node, ast.FunctionDef)
    first = [*node.args.posonlyargs, *node.args.args][:1]
    return not any(re.search(r"^ctx$|\bContext\b", ast.unparse(each)) for each in first)


def _stand_in(name: str, *, plain: bool = False) -> Any:
    """Never run. Whatever is not seen to be a plain function may be team code."""

    def function(task: Any) -> None: ...

    async def team(ctx: Any, task: Any) -> None: ...

    unloaded = function if plain else team
    vars(unloaded)["unloaded"] = True
    unloaded.__name__ = name
    return unloaded


def _where(error: BaseException, path: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    return f"{path}:{line}" if line else str(path)


def _what(error: BaseException) -> str:
    return f"SyntaxError: {error.msg}" if isinstance(error, SyntaxError) else str(Failure.of(error))
