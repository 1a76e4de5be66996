"""The fixtures that the tests of memory and of secrets share."""

from contextlib import contextmanager

import pytest

from coterie._store.defaults import DEFAULTS_BY_NUMBER


@pytest.fixture(autouse=True)
def _no_secrets_from_other_tests(monkeypatch):
    for name in ("_secrets", "_plain_passwords", "_used_keys"):
        monkeypatch.setattr(f"coterie._foundation.redaction.{name}", ())


@pytest.fixture
def format_1_defaults():
    """A context manager within which new runs begin with the defaults of format 1."""

    @contextmanager
    def use():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("coterie._runtime.start.CURRENT_DEFAULTS", DEFAULTS_BY_NUMBER[1])
            yield

    return use
