"""The names that a function's code uses, and how it uses each. They are read from its bytecode."""

from __future__ import annotations

import dis
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from coterie._fingerprint.source import nested_code

# Code that only calls these methods of a value learns nothing from it.
_ADDING_METHODS = frozenset({"append", "appendleft", "extend", "add", "insert", "clear"})
_CHANGING_METHODS = _ADDING_METHODS | {"update", "setdefault", "pop", "popleft", "remove", "discard"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
# An assignment to an item comes within this many instructions of the container's name, if its key is simple.
_ITEM_DISTANCE = 3


@dataclass(slots=True)
class Use:
    """How code uses one value. If it is neither whole nor has attributes, it is only assigned."""

    is_whole: bool = False
    """Whether it is called, passed on or computed with, so that any part of it may matter."""
    attributes: dict[str, Use] = field(default_factory=dict)
    is_changed: bool = False
    """Whether the code visibly assigns it, or an item of it."""

    @property
    def is_read(self) -> bool:
        return self.is_whole or not _ADDING_METHODS.issuperset(self.attributes)

    @property
    def is_written(self) -> bool:
        return self.is_changed or not _CHANGING_METHODS.isdisjoint(self.attributes)


WHOLE = Use(is_whole=True)


class Import(NamedTuple):
    """An import statement within a function."""

    module: str
    """It begins with a dot for each level of a relative import."""
    names: tuple[str, ...]


@dataclass(slots=True)
class CodeUses:
    """What a function uses, with the functions that are defined within it."""

    globals: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    variables: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))
    """Its parameters, its local variables and those of its closure."""
    attribute_names: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """The constants that could name an attribute or a variable of the environment."""
    imports: list[Import] = field(default_factory=list)


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> CodeUses:
    uses = CodeUses()
    for part in nested_code(code):
        instructions = [each for each in dis.get_instructions(part) if each.opname != "EXTENDED_ARG"]
        for index in range(len(instructions)):
            _read_instruction(part, instructions, index, uses)
        for constant in part.co_consts:
            for text in constant if isinstance(constant, tuple | frozenset) else [constant]:
                if isinstance(text, str) and text.isidentifier():
                    uses.texts.add(text)
    # The order of instructions differs between versions of Python, and that of the walk must not.
    uses.globals = dict(sorted(uses.globals.items()))
    uses.variables = dict(uses.variables)
    return uses


def _read_instruction(
    code: CodeType, instructions: list[dis.Instruction], index: int, uses: CodeUses
) -> None:
    operation = instructions[index].opname
    name = instructions[index].argval
    if operation in _GLOBAL_LOADS:
        _follow(uses.globals[name], instructions, index + 1)
    elif operation in _CELL_LOADS:
        _follow(uses.variables[name], instructions, index + 1)
    elif "LOAD_FAST" in operation and operation != "LOAD_FAST_AND_CLEAR":
        if isinstance(name, tuple):  # Since Python 3.13, one instruction may do the work of two.
            earlier, name = name
            if operation.startswith("LOAD"):
                uses.variables[earlier].is_whole = True
        if name not in code.co_cellvars + code.co_freevars:  # Otherwise it only hands a cell to a closure.
            _follow(uses.variables[name], instructions, index + 1)
    elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        uses.globals[name].is_changed = True
    elif operation == "STORE_DEREF":
        uses.variables[name].is_changed = True
    elif operation in (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR"):
        uses.attribute_names.add(name)
    elif operation == "IMPORT_NAME":
        level = instructions[index - 2].argval
        names = instructions[index - 1].argval
        uses.imports.append(Import("." * level + name, names or ()))


def _follow(use: Use, instructions: list[dis.Instruction], start: int) -> None:
    """Note what is done with a value that has just been loaded, as in `settings.shop.rate`."""
    for index in range(start, len(instructions)):
        instruction = instructions[index]
        operation = instruction.opname
        if operation == "COPY" and instructions[index + 1].opname == "LOAD_ATTR":  # As in `self.count += 1`.
            use.attributes.setdefault(instructions[index + 1].argval, Use()).is_changed = True
        elif operation in _ATTRIBUTE_LOADS:
            use = use.attributes.setdefault(instruction.argval, Use())
        elif operation == "STORE_ATTR":
            use.attributes.setdefault(instruction.argval, Use()).is_changed = True
            return
        else:
            use.is_whole = use.is_whole or operation != "LOAD_SUPER_ATTR"
            following = instructions[index : index + _ITEM_DISTANCE]
            use.is_changed = use.is_changed or any(map(_changes_item, following))
            return


def _changes_item(instruction: dis.Instruction) -> bool:
    is_augmented = instruction.opname == "COPY" and instruction.arg == 2  # As in `stock[item] -= 1`.
    return is_augmented or instruction.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")
