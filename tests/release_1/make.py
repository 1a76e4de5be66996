"""How `docs/` and `pinned.json` were made: `python -m tests.release_1.make CHECKOUT`.

It only ever runs against the released commit, bc745a1, with CHECKOUT a copy of that commit and its `src`
first on `PYTHONPATH`. What it wrote stands for what users rely on, so it is never made again.
"""

import asyncio
import json
import os
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import coterie
from tests.store.format_1.more_teams import furnish

from .gathering import cluster_versions, error_kinds, schemas

HERE = Path(__file__).parent


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def copy_blocks(checkout):
    """A page's Python is one program. The suffix keeps formatters and import rewriters away from it."""
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        if program := "\n".join(blocks(page, "python")):
            (HERE / "docs" / f"{page.stem}.py.txt").write_text(program, encoding="utf-8")
        for number, text in enumerate(blocks(page, "yaml"), 1):
            (HERE / "docs" / f"{page.stem}-{number}.yaml").write_text(text, encoding="utf-8")


def pin():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["PATH"] = furnish()
        pinned = asyncio.run(schemas())
        pinned["error_kinds"] = asyncio.run(error_kinds())
        pinned["cluster_versions"] = cluster_versions()
    (HERE / "pinned.json").write_text(json.dumps(pinned, indent=2) + "\n", encoding="utf-8")


def main():
    checkout = Path(sys.argv[1]).resolve()
    assert Path(coterie.__file__).resolve().is_relative_to(checkout)
    copy_blocks(checkout)
    pin()


if __name__ == "__main__":
    main()
