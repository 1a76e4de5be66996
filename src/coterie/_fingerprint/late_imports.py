"""The modules that a step's functions import as they run."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.util import resolve_name
from types import FunctionType, ModuleType

from coterie._fingerprint.project import is_users_module
from coterie._fingerprint.uses import Import


class LateImports:
    """Finds the user's modules behind import statements.

    Importing a module runs it, so that is done only for those in `may_import`, which the step is known to
    have imported, and only where its present code still does.
    """

    def __init__(self, may_import: Collection[str]) -> None:
        self.found: set[str] = set()
        self._may_import = may_import
        self._unloaded: set[str] = set()

    def has_new_module(self) -> bool:
        """Return whether a module that was looked for in vain has been loaded since."""
        return any(is_users_module(sys.modules.get(name)) for name in self._unloaded)

    def module_of(self, statement: Import, function: FunctionType) -> ModuleType | None:
        try:
            module_name = resolve_name(statement.module, function.__globals__.get("__package__"))
        except (ImportError, ValueError):
            return None
        module = self._load(module_name)
        if module is None:
            return None
        for name in statement.names:
            if name not in vars(module) or isinstance(vars(module)[name], ModuleType):
                self._load(f"{module_name}.{name}")
        return module

    def _load(self, name: str) -> ModuleType | None:
        if name not in sys.modules and name in self._may_import:
            with suppress(Exception):  # The step will meet the same error, and report it.
                importlib.import_module(name)
        if name not in sys.modules:
            self._unloaded.add(name)
        if not is_users_module(sys.modules.get(name)):
            return None
        self.found.add(name)
        return sys.modules[name]
