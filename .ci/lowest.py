"""Prints pip constraints that hold each dependency of users at the lowest version that we declare."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [
    needs
    for name, needs in project["optional-dependencies"].items()
    if name not in ("all", "test", "dev", "docs")
]
for need in sorted({*project["dependencies"], *(each for needs in extras for each in needs)}):
    name, version = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", need).groups()
    print(f"{name}=={version}")
