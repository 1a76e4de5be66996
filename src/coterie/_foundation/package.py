"""Where Coterie itself is installed, for code that tells Coterie's files from the user's."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path

PACKAGE_FOLDER = Path(inspect.getfile(sys.modules["coterie"])).parent
