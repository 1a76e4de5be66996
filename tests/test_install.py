"""The package as users get it. These install from the package index, and run the real model."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]
QUESTION = "What is a multi-agent system?"


def sh(*command, status=0):
    """Run a command, check its exit status, and return the finished process."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    sh(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def scripts(tmp_path):
    """The folder of programs in a new, empty environment."""
    sh(sys.executable, "-m", "venv", tmp_path / "env")
    shutil.copy(ROOT / "examples" / "explain.yaml", tmp_path)
    return tmp_path / "env" / "bin"


def assert_the_example_runs(scripts):
    model = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
    process = sh(scripts / "coterie", "run", "explain.yaml", QUESTION, "--model", model, "--json")
    result = json.loads(process.stdout)
    assert result["usage"]["calls"] == 4
    assert "agent" in result["output"]


def is_package_source(name):
    return name.startswith("coterie/") and name.endswith((".py", ".yaml", ".html", ".css", ".js"))


def test_the_wheel_holds_the_package_its_licence_and_its_types_alone(wheel):
    with zipfile.ZipFile(wheel) as archive:
        others = {Path(name).name for name in archive.namelist() if not is_package_source(name)}
    assert others == {"py.typed", "LICENSE", "METADATA", "RECORD", "WHEEL", "entry_points.txt"}


def test_the_core_installs_from_wheels_on_alpine_and_the_newest_python(wheel):
    target = ["--platform=musllinux_1_2_x86_64", "--platform=musllinux_1_1_x86_64", "--python-version=3.14"]
    sh(sys.executable, "-m", "pip", "download", "--only-binary=:all:", *target, "--dest", "wheels", wheel)
    assert len(list(Path("wheels").iterdir())) <= 40


def test_from_a_wheel_the_missing_extra_is_named_and_its_command_makes_the_example_run(wheel, scripts):
    sh(scripts / "pip", "install", wheel)
    refusal = sh(scripts / "coterie", "run", "explain.yaml", QUESTION, status=2).stderr
    assert refusal.count("\n") == 1
    _, _, install_command = refusal.partition("Install it with: ")
    sh("sh", "-c", install_command)
    assert_the_example_runs(scripts)


def test_from_a_git_url_the_example_runs(scripts):
    sh(scripts / "pip", "install", f"coterie[local] @ git+file://localhost{ROOT}")
    assert_the_example_runs(scripts)
