"""What the tests of several commands do to processes and files."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def in_background(*arguments):
    """Start the command, and kill it when the block ends."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "coterie", *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def edit_file(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def newest_status(coterie):
    return json.loads(coterie("runs", "--json").stdout)[0]["status"]
