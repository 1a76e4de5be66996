"""Finding what a team file refers to in its folder: Python, named as `file.py:name`, and other paths."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import symtable
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import digest
from coterie._foundation.names import did_you_mean
from coterie._teamfile.nodes import YamlNode
from coterie._types.events import Failure

_REFERENCE = re.compile(r"(.+\.py)\s*:\s*(\w+)", re.IGNORECASE)
# A module that we have run keeps its source in this attribute, so that we can tell when the file is edited.
_SOURCE_ATTRIBUTE = "__coterie_source__"
_STAND_IN_ATTRIBUTE = "unloaded"


def is_reference(text: str) -> bool:
    """Return whether a text has the form `file.py:name`."""
    return bool(_REFERENCE.fullmatch(text.strip()))


def is_stand_in(value: object) -> bool:
    """Return whether `Code.find` gave this in place of something from a file that it did not run."""
    return hasattr(value, _STAND_IN_ATTRIBUTE)


class _Namespace(NamedTuple):
    """The top-level names of a Python file. One that was not run may have more, from a star import."""

    values: dict[str, Any]
    may_have_more: bool = False


class ReferenceFinder:
    """Finds Python and other paths that are relative to one folder.

    Args:
        folder: The folder that relative paths start from.
        execute: Whether to run Python files. If not, they are only parsed, and `find` returns stand-ins.
        on_load: A function to call with each Python file, before that file is loaded.
    """

    def __init__(self, folder: Path, *, execute: bool, on_load: Callable[[Path], None] | None = None) -> None:
        self._folder = folder
        self._execute = execute
        self.has_stand_ins = not execute
        self._on_load = on_load
        self._namespaces: dict[Path, _Namespace] = {}

    def resolve_path(self, written: str) -> str:
        """Return a path that was written with either kind of slash, joined to the folder."""
        # Unlike `Path.expanduser`, this does not raise for a ~name that is no user.
        expanded = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
        return str(self._folder / expanded)

    def resolve_local_model(self, model: str) -> str:
        """Return a model string, with an absolute path if it is `local:PATH` and the folder has that path."""
        prefix, _, name = model.partition(":")
        if prefix.lower() != "local" or not name:
            return model
        path = self._folder / name
        # Unlike `Path.exists`, this does not raise for a name that is too long to be a path.
        if os.path.exists(path):  # noqa: PTH110
            return f"local:{path.resolve()}"
        return model

    def find(self, reference: str) -> Any:
        """Return the object that `file.py:name` refers to.

        Raises:
            ConfigError: There is no such file or name, or the file fails to load.
        """
        match = _REFERENCE.fullmatch(reference.strip())
        if not match:
            raise ConfigError(f"{reference!r:.80} should name Python code as file.py:name.")
        file, name = match.groups()
        path = (self._folder / Path(file.replace("\\", "/")).expanduser()).resolve()
        if path not in self._namespaces:
            self._namespaces[path] = self._load(path)

        namespace = self._namespaces[path]
        if name in namespace.values:
            return namespace.values[name]
        if namespace.may_have_more:
            return _stand_in(name)
        public_names = [defined for defined in namespace.values if not defined.startswith("_")]
        raise ConfigError(f"{file} has no {name!r}. {did_you_mean(name, public_names)}")

    def find_at(self, node: YamlNode) -> Any:
        """Do as `find` does for the reference in a node, and add the node's line to any error."""
        try:
            return self.find(node.as_text("Python code"))
        except ConfigError as error:
            raise node.error(error.message) from error

    def _load(self, path: Path) -> _Namespace:
        if not path.is_file():
            raise ConfigError(f"There is no file {path}.")
        if self._on_load:
            self._on_load(path)
        try:
            if self._execute:
                return _Namespace(vars(_import_file(path)))
            return _scan_file(path)
        except (Exception, SystemExit) as error:
            raise ConfigError(_explain_load_error(error, path)) from error


def _explain_load_error(error: BaseException, path: Path) -> str:
    """Return what went wrong, with the last line of the user's file that led to it."""
    line = getattr(error, "lineno", None)
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == str(path):
            line = frame.lineno
    location = f"{path}:{line}" if line else str(path)
    if isinstance(error, SyntaxError):
        return f"{location}: SyntaxError: {error.msg}"
    return f"{location}: {Failure.of(error)}"


# Running a file


def _import_file(path: Path) -> ModuleType:
    """Return a file as a module. It is run unless it has been already, and has not been edited since."""
    # With its folder on the path, the file can import its neighbours.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    source = path.read_bytes()

    # The module has the file's own name if that is free, so that `import tools` in a neighbour gives the same
    # classes.
    name = path.stem
    imported = sys.modules.get(name)
    if imported is not None and getattr(imported, "__file__", None) == str(path):
        # A module that an ordinary import loaded has no record of its source, and is taken to be current.
        if vars(imported).get(_SOURCE_ATTRIBUTE, source) == source:
            return imported
    elif imported is not None or not _import_would_find(name, path):
        name = f"coterie_team_{digest(bytes(path))}"
    return _run_module(name, path, source)


def _import_would_find(name: str, path: Path) -> bool:
    """Return whether `import name` would load this file, and not another of that name."""
    if not name.isidentifier():
        return False
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin == str(path)


def _run_module(name: str, path: Path, source: bytes) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = str(path)
    setattr(module, _SOURCE_ATTRIBUTE, source)
    sys.modules[name] = module
    try:
        # We compile the source ourselves, since cached bytecode misses an edit of the same length that is
        # made within a second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


# Reading a file without running it


def _scan_file(path: Path) -> _Namespace:
    """Return a stand-in for each name that a file defines or imports."""
    source = importlib.util.decode_source(path.read_bytes())
    symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    tree = ast.parse(source)
    plain_functions = _plain_function_names(tree)

    stand_ins = {}
    for symbol in symbols:
        if symbol.is_assigned() or symbol.is_imported():
            name = symbol.get_name()
            stand_ins[name] = _stand_in(name, is_plain_function=name in plain_functions)
    has_star_import = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    return _Namespace(stand_ins, may_have_more=has_star_import)


def _plain_function_names(tree: ast.Module) -> set[str]:
    """Return the names of the top-level functions that are not team code."""
    names = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and not _is_team_code(statement):
            names.add(statement.name)
    return names


def _is_team_code(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether a function is async, with a first parameter that is `ctx` or a `Context`."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    if not isinstance(function, ast.AsyncFunctionDef) or not parameters:
        return False
    return bool(re.search(r"^ctx$|\bContext\b", ast.unparse(parameters[0])))


def _stand_in(name: str, *, is_plain_function: bool = False) -> Any:
    """Return a function that takes the place of a name while a team is checked. It is never called.

    Anything that is not known to be a plain function may be team code, and its stand-in looks like that.
    """

    def function(task: Any) -> None: ...

    async def team(ctx: Any, task: Any) -> None: ...

    stand_in = function if is_plain_function else team
    stand_in.__name__ = name
    setattr(stand_in, _STAND_IN_ATTRIBUTE, True)
    return stand_in
