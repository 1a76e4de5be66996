"""The deterministic event loop that team code runs on."""

from .loop import Ending, Kernel
from .ordered import Call
from .paths import Place, current_place

__all__ = ["Call", "Ending", "Kernel", "Place", "current_place"]
