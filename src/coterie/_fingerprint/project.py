"""Which code is the user's, and where their project is."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from coterie._foundation.package import PACKAGE_FOLDER

COTERIE_FOLDER = f"{PACKAGE_FOLDER}{os.sep}"
_STANDARD_FOLDER = f"{Path(os.__file__).parent}{os.sep}"
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_PROJECT_FILES = ("pyproject.toml", "setup.py", ".git")
_PROJECT = "{project}"


def is_installed_file(path: str) -> bool:
    return any(folder in path for folder in _INSTALL_FOLDERS)


@lru_cache(maxsize=4096)
def is_standard_file(path: str) -> bool:
    return path.startswith("<frozen") or (path.startswith(_STANDARD_FOLDER) and not is_installed_file(path))


@lru_cache(maxsize=4096)
def is_users_file(path: str) -> bool:
    """Return whether a file of code is the user's, and not Python's, Coterie's or a library's."""
    if is_standard_file(path) or path.startswith(COTERIE_FOLDER):
        return False
    for folder in _INSTALL_FOLDERS:
        if folder in path:
            package = path.rpartition(folder)[2].partition(os.sep)[0].removesuffix(".py")
            return _is_built_on_coterie(package)
    return True


@lru_cache(maxsize=1024)
def _is_built_on_coterie(package: str) -> bool:
    """Return whether an installed package imports Coterie, as the user's own application does."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != package or not isinstance(module, ModuleType):
            continue
        for value in list(vars(module).values()):
            if value is sys.modules["coterie"]:
                return True
            is_definition = issubclass(type(value), type | FunctionType)
            if is_definition and str(value.__module__).partition(".")[0] == "coterie":
                return True
    return False


def is_users_module(module: Any) -> bool:
    if not isinstance(module, ModuleType):
        return False
    names = vars(module)
    file = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    if isinstance(file, str):
        return is_users_file(file)
    return names.get("__name__") == "__main__"  # It is a notebook or an interactive prompt.


def is_users_function(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith("<") and "__file__" in function.__globals__:
        # It was generated, as a dataclass's methods are, unless the whole program came on standard input.
        return file == function.__globals__["__file__"] and is_users_file(file)
    return is_users_file(file) and "__create_fn__" not in function.__code__.co_qualname


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if module is not None:
        return is_users_module(module)
    # A program can load a file without registering it as a module. A library's package would be there.
    package = cls.__module__.partition(".")[0]
    return package not in sys.modules and package not in sys.stdlib_module_names


def module_label(names: dict[str, Any]) -> str:
    """Return a name for the module with these globals, which is the same whether it is run or imported."""
    file = names.get("__file__")
    if isinstance(file, str):
        return _label_of_file(file)
    return str(names.get("__name__", ""))


@lru_cache(maxsize=1024)
def _label_of_file(file: str) -> str:
    path = Path(file).absolute()
    parts = path.with_suffix("").relative_to(_import_root(path)).parts
    return ".".join(part for part in parts if part != "__init__")


def _import_root(file: Path) -> Path:
    folder = file.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    return folder


@lru_cache(maxsize=1024)
def _project_folder(code_file: str) -> str:
    code_folder = _import_root(Path(code_file).absolute())
    for folder in (code_folder, *code_folder.parents):
        if any((folder / name).exists() for name in _PROJECT_FILES):
            return str(folder)
    return str(code_folder)


class Project:
    """The folder that holds a step's code. Paths within it are stored relative to it, so it can be moved."""

    def __init__(self, code_file: str | None) -> None:
        is_file = code_file and not code_file.startswith("<") and is_users_file(code_file)
        self.folder = _project_folder(code_file) if is_file else str(Path.cwd())

    def portable(self, path: str) -> str:
        """Return a path with a mark in place of the project's folder. Any other text is left as it is."""
        if path == self.folder or path.startswith(self.folder + os.sep):
            return _PROJECT + path.removeprefix(self.folder).replace(os.sep, "/")
        return path

    def locate(self, portable_path: str) -> Path:
        if portable_path.startswith(_PROJECT):
            return Path(self.folder + portable_path.removeprefix(_PROJECT))
        return Path(os.path.abspath(portable_path))  # noqa: PTH100


def shown_path(portable_path: str) -> str:
    return portable_path.removeprefix(f"{_PROJECT}/").replace(_PROJECT, ".")
