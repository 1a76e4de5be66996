"""The fixtures that tests in any folder may use, and those that keep each test apart from the machine."""

import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from coterie._foundation import redaction
from coterie._types.vendors import VENDORS
from tests.support.model_server import Server
from tests.support.vendors import Chat, Messages, Responses
from tests.support.vendors.relay import relayed

ROOT = Path(__file__).parents[1]

# No test sees an environment variable whose name begins with one of these.
HIDDEN_PREFIXES = (
    "COTERIE_MODEL",
    "COTERIE_STORE",
    "COTERIE_OTEL",
    "TAVILY_",
    "BRAVE_",
    "COTERIE_API_KEY",
    "COTERIE_HEARTBEAT",
    "FORCE_COLOR",
    "GOOGLE_",
    "AWS_",
    "CLOUD_ML_",
    *(vendor.upper() for vendor in VENDORS),
)

# A background job ignores Ctrl-C and passes that on, but its children here must be interruptible.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _own_configuration_folder(tmp_path_factory):
    """The key that a server makes must never be the one of the person who runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def _own_folder_and_no_keys(tmp_path, monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(HIDDEN_PREFIXES):
            monkeypatch.delenv(variable)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_cache(request, tmp_path_factory, monkeypatch):
    """Indexes of the tests' folders stay out of the user's cache. The real models are wanted from there."""
    if not request.node.get_closest_marker("model"):
        monkeypatch.setenv("COTERIE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


def pytest_addoption(parser):
    parser.addoption(
        "--postgres", action="store_true", help="make PostgreSQL the default store of every test"
    )
    parser.addoption("--pgbouncer", action="store_true", help="reach PostgreSQL through a pooler")


@pytest.fixture(scope="session")
def _postgres(pytestconfig):
    from tests.cluster.servers import chosen_postgres

    with chosen_postgres(pytestconfig) as started:
        yield started


@pytest.fixture(autouse=True)
def _chosen_store(request, monkeypatch, _own_folder_and_no_keys):
    if request.config.getoption("--postgres"):
        if request.node.get_closest_marker("sqlite"):
            pytest.skip("it is about SQLite's file")
        postgres = request.getfixturevalue("_postgres")
        postgres.empty()
        monkeypatch.setenv("COTERIE_STORE", postgres.url)


@pytest.fixture(autouse=True)
def _quick_retries_and_fresh_limiters(monkeypatch):
    monkeypatch.setattr("coterie._providers.retry.FIRST_DELAY", 0.001)
    monkeypatch.setattr("coterie._providers.retry.MAX_DELAY", 0.01)
    monkeypatch.setattr("coterie._providers.transport.limiter._limiters", {})  # A port may be used again.
    monkeypatch.setattr("coterie._providers.billing.unasked_terms", {})


@pytest.fixture
def server():
    """A model's server on loopback, which the model string `openai-chat:mock` reaches too."""
    with Server() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def coterie():
    """A function that runs the command in a process of its own."""

    def command(*arguments, input="", env=None):
        return subprocess.run(
            [sys.executable, "-m", "coterie", *map(str, arguments)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | (env or {}),
        )

    return command


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    folder = Path(os.environ.get("COTERIE_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("set COTERIE_TEST_DATA to the folder of public test data")
    return folder


@pytest.fixture
def later(monkeypatch):
    """A function that moves the wall clock on, and takes the arguments of `timedelta`."""

    def move(**span):
        now = time.time
        ahead = timedelta(**span).total_seconds()
        monkeypatch.setattr(time, "time", lambda: now() + ahead)

    return move


@pytest.fixture(params=[Chat, Responses, Messages], ids=lambda mock: mock.api)
def vendor(request):
    """A strict mock of each API in turn, which must have rejected nothing."""
    with request.param() as mock:
        yield mock
    assert mock.rejections == []


@pytest.fixture(params=[None, Chat, Responses, Messages], ids=lambda mock: mock.api if mock else "scripted")
def every_api(request):
    """Run a test as it is, and then with its scripted model speaking through each API's strict mock."""
    if request.param is None:
        yield
    else:
        with relayed(request.param):
            yield


@pytest.fixture(autouse=True)
def _secrets_end_with_their_test(monkeypatch):
    """A stream holds back whatever may begin a secret, so one test's keys would change another's pieces."""
    for name in ("_secrets", "_plain_passwords", "_used_keys"):
        monkeypatch.setattr(redaction, name, getattr(redaction, name))
