"""Where Coterie itself is installed, for code that tells Coterie's files from the user's."""

from __future__ import annotations

from pathlib import Path

import coterie

PACKAGE_FOLDER = Path(coterie.__file__).parent
