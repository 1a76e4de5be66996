"""The deterministic event loop that team code runs on."""

from coterie._kernel.loop import Ending, Kernel
from coterie._kernel.ordered import Call
from coterie._kernel.paths import Place, current_place
from coterie._kernel.signal import Signal

__all__ = ["Call", "Ending", "Kernel", "Place", "Signal", "current_place"]
