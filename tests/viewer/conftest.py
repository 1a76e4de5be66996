from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from coterie import run_sync
from tests.support.web import listening, page

__all__ = ["listening", "page"]

expect.set_options(timeout=30_000)


@pytest.fixture
def record_run():
    """Return a `run_sync` that works on a thread of its own, since Playwright keeps this one's event loop."""

    def run_on_a_thread(team, task, **options):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(run_sync, team, task, **options).result()

    return run_on_a_thread
