"""Where Coterie itself is installed, for code that tells Coterie's files from the user's."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

PACKAGE_FOLDER = Path(str(files("coterie")))
