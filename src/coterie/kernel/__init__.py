"""The deterministic event loop that team code runs on."""

from .loop import Ending, Kernel
from .ordered import Call
from .paths import Place, current_place
from .signal import Signal

__all__ = ["Call", "Ending", "Kernel", "Place", "Signal", "current_place"]
