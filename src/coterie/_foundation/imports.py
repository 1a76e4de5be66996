"""Importing a large package quickly."""

import gc
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Import a module with the garbage collector paused.

    An import makes many objects and frees almost none, so collecting garbage meanwhile only costs time.
    """
    if not gc.isenabled():  # The program, or another thread's import, has paused it and will restart it.
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.enable()
