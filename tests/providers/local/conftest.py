import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from coterie._providers.local import process
from coterie._providers.local.convert import Conversion
from tests.providers.local import rig, tiny

PROGRAM = """
import asyncio, sys
from coterie._providers import local
endpoint = asyncio.run(local.start(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def _one_thread_and_no_child_left(monkeypatch):
    monkeypatch.setenv("COTERIE_THREADS", "1")
    monkeypatch.delenv("COTERIE_CONTEXT", raising=False)
    yield
    process.stop_all()


@pytest.fixture(autouse=True)
def cache(request, tmp_path, monkeypatch):
    """An empty cache and no network, except for the tests of the real model."""
    if not request.node.get_closest_marker("model"):
        for variable in list(os.environ):
            if variable.startswith(("HF_", "HUGGINGFACE_", "FORCE_COLOR", "TTY_")):
                monkeypatch.delenv(variable)
        monkeypatch.setenv("COTERIE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "cache"


@pytest.fixture
def hub(cache, monkeypatch):
    with rig.Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.flowing.set()
        hub.shutdown()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The path of the tiny model as a GGUF file."""
    folder = tiny.save(tmp_path_factory.mktemp("tiny"), tiny.files())
    return Conversion(folder, "tiny").write([folder / "model.safetensors"], folder)


@pytest.fixture
def program():
    """Runs a program that starts a model and then does `rest`."""
    with ExitStack() as stack:

        def run(name, rest="", **options):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command = [sys.executable, "-Werror", "-c", PROGRAM + rest, str(name)]
            parent = stack.enter_context(subprocess.Popen(command, text=True, **pipes | options))
            stack.callback(parent.kill)
            return parent

        yield run


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Puts a module where child processes find it before the real one."""
    folder = tmp_path / "planted"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return lambda module, source: (folder / f"{module}.py").write_text(source, encoding="utf-8")
