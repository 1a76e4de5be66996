"""Importing a large package quickly."""

import gc
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Import a module with the garbage collector paused.

    An import makes many objects and frees almost none, so collecting garbage meanwhile only costs time.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if was_collecting:
            gc.enable()
