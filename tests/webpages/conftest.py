"""A web site on loopback."""

import pytest
from aiohttp import web


class Site:
    """Serves `pages`, each of which is some HTML or a handler, and keeps every request but for robots.txt."""

    def __init__(self):
        self.url = ""
        self.pages = {}
        self.requests = []

    async def handle(self, request):
        if request.path != "/robots.txt":
            await request.read()
            self.requests.append(request)
        page = self.pages.get(request.path, web.Response(status=404))
        if isinstance(page, str):
            return web.Response(text=page, content_type="text/html")
        if isinstance(page, web.Response):
            return web.Response(body=page.body, status=page.status, headers=page.headers)
        return await page(request)


@pytest.fixture
async def site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    site.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield site
    await runner.cleanup()
