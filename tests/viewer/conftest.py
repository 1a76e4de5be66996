from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from coterie import CoterieError, run_sync
from tests.support.web import listening, page

__all__ = ["listening", "page"]

expect.set_options(timeout=30_000)


def on_a_thread(function, *arguments, **options):
    """Playwright keeps this thread's event loop, so whatever needs one of its own goes elsewhere."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


@pytest.fixture
def record_run():
    """Return a `run_sync` that works beside Playwright, and returns a failed run too."""

    def record(team, task, **options):
        try:
            return on_a_thread(run_sync, team, task, **options)
        except CoterieError as error:
            if error.run is None:
                raise
            return error.run

    return record


class Browser:
    """A browser that has followed the link of a viewer, which is behind its key."""

    def __init__(self, viewer, page):
        self.viewer = viewer
        self.page = page
        page.goto(viewer.link)
        self._root = page.url

    def open(self, address):
        self.page.goto(urljoin(self._root, address))
        return self.page


@pytest.fixture
def browser(listening, page):
    return Browser(listening("ui"), page)
