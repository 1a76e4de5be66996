"""The hash of a function's code, without its comments, layout, docstring or line numbers.

It has two parts. That of the syntax tree is the same in every version of Python. That of the bytecode serves
where there is no source, or where the file has been edited since it was loaded. The code is the same if
either part is.
"""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from coterie._foundation.jsonvalue import digest

_HASH_LENGTH = 11
_PART_SEPARATOR = "."
_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "str")
_IGNORED_INSTRUCTIONS = ("NOP", "EXTENDED_ARG", "RESUME")


def short_hash(text: str) -> str:
    return digest(text.encode(errors="backslashreplace"))[:_HASH_LENGTH]


def is_same_hash(first: str, second: str) -> bool:
    """Return whether two hashes, of code or of values, stand for the same thing."""
    return not set(first.split(_PART_SEPARATOR)).isdisjoint(second.split(_PART_SEPARATOR))


def code_hash(code: CodeType) -> str:
    return _code_hash(code, code.co_filename)


@lru_cache(maxsize=4096)
def _code_hash(code: CodeType, file: str) -> str:
    # `file` is an argument because code objects from two files can be equal.
    bytecode_hash = short_hash(repr(_instructions_of(code)))
    source = source_file(file)
    node = source.node_of(code) if source else None
    if node is None:
        return bytecode_hash
    # A decorator counts through the object that it made, so a tool's flags and description do not.
    parts = [type(node).__name__, node.args, node.body]
    return short_hash(repr(_plain_tree(parts))) + _PART_SEPARATOR + bytecode_hash


class SourceFile:
    """A file of Python, parsed."""

    def __init__(self, name: str, text: str | bytes) -> None:
        with warnings.catch_warnings(action="ignore"):  # The file's import has given them already.
            self.tree = ast.parse(text)
            self._compiled = set(nested_code(compile(self.tree, name, "exec", dont_inherit=True)))
        self._functions_by_line: dict[int, list[_FunctionNode]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, _FunctionNode):
                first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                self._functions_by_line[first_line].append(node)

    def node_of(self, code: CodeType) -> _FunctionNode | None:
        """Return the definition that some code was compiled from, or None if the file no longer holds it."""
        if code not in self._compiled:
            return None
        nodes = self._functions_by_line[code.co_firstlineno]
        nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
        if len(nodes) > 1:  # Of the lambdas on a line, it is the innermost whose body holds all its code.
            nodes = [node for node in nodes if _holds(node, code)]
        return nodes[-1] if nodes else None


def _holds(node: _FunctionNode, code: CodeType) -> bool:
    body: Any = node.body
    starts = [(line, column) for line, _, column, end in code.co_positions() if end and line]
    limits = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(starts) and all(limits[0] <= start <= limits[1] for start in starts)


def source_file(name: str) -> SourceFile | None:
    """Return a file of code as it is now, or None if it cannot be read."""
    try:
        text: str | bytes = Path(name).read_bytes()
    except (OSError, ValueError):
        text = "".join(linecache.getlines(name))  # A notebook keeps its cells here.
    return _parse(name, text) if text else None


@lru_cache(maxsize=32)
def _parse(name: str, text: str | bytes) -> SourceFile | None:
    try:
        return SourceFile(name, text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of every function, class and comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _plain_tree(node: Any) -> Any:
    """Return a syntax tree as lists. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, list):
        return [_plain_tree(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *[_plain_tree(part) for part in node.values if getattr(part, "value", None) != ""]]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in sorted(ast.iter_fields(node)) if name not in _IGNORED_FIELDS]
    return [type(node).__name__, *[(name, _plain_tree(value)) for name, value in fields if value]]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _instructions_of(code: CodeType) -> list[Any]:
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED_INSTRUCTIONS]
    described: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for instruction in instructions:
        argument = instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = sum(other.offset < argument for other in instructions)
        elif instruction.opcode in dis.hasconst and instruction.arg is not None:
            argument = code.co_consts[instruction.arg]
        if isinstance(argument, CodeType):
            argument = _instructions_of(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        described.append((instruction.opname, argument))
    return described
