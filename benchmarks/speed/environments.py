"""A virtual environment for each contender, so that none starts slower for another's packages."""

import json
import subprocess
import sys
import tomllib
import venv

from .lineup import COTERIE, ROOT


def python(contender):
    return ROOT / ".venv-peers" / contender.name / "bin" / "python"


def pip(contender, *arguments):
    command = [python(contender), "-m", "pip", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def prepare(contender):
    """Install a contender if its pins have changed. Return how many packages it needs, itself included."""
    folder = python(contender).parents[1]
    wanted = [sys.version, *contender.pins, *contender.extras]
    if contender.name == COTERIE.name:
        wanted += tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    stamp = folder / "installed.json"
    if not stamp.exists() or json.loads(stamp.read_bytes())["wanted"] != wanted:
        print(f"Installing {contender.name}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip(contender, "install", "--compile", *contender.pins)
        listed = pip(contender, "list", "--format=json", "--exclude=pip", "--exclude=setuptools")
        pip(contender, "install", "--compile", *contender.pins, *contender.extras)
        stamp.write_text(json.dumps({"wanted": wanted, "packages": len(json.loads(listed))}), "utf-8")
    return json.loads(stamp.read_bytes())["packages"]


def compile_sources():
    """Compile the checkout, as pip compiles what it installs."""
    folders = [ROOT / "src", ROOT / "benchmarks" / "speed"]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *folders], check=True)
