"""The viewer's routes. It reads the store and leaves answers there, and never loads a team's code.

The templates are in `coterie._trace`, which also writes a run's page as a file.
"""

from __future__ import annotations

from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError, StoreError
from coterie._http.access import Access
from coterie._http.guard import Guard, HTTPError
from coterie._store.open import StoreName
from coterie._trace.templates import read_asset
from coterie._viewer import batches, chats, inbox, run_list, run_pages, spend
from coterie._viewer.reader import Reader
from coterie._viewer.responses import HEADERS, error_page
from coterie._viewer.sign_in import SignIn

_PAGES = {
    "/": run_list.list_runs,
    "/run": run_pages.show_run,
    "/call": run_pages.show_call,
    "/attachment": run_pages.show_attachment,
    "/inbox": inbox.show_inbox,
    "/batches": batches.list_batches,
    "/batch": batches.show_batch,
    "/chats": chats.list_chats,
    "/chat": chats.show_chat,
    "/spend": spend.show_spend,
}
_SCRIPTS = ("viewer.js", "follow.js", "patch.js")


def viewer_app(store: StoreName, access: Access) -> ASGIApp:
    """Return the ASGI app that shows the runs in a store."""
    reader = Reader(store)
    routes = [Route(path, partial(handler, reader)) for path, handler in _PAGES.items()]
    routes.append(Route("/answer", partial(inbox.answer_question, reader), methods=["POST"]))
    routes += [Route(f"/{name}", partial(_script, name)) for name in _SCRIPTS]
    errors = (HTTPError, HTTPException, StoreError, ConfigError)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, error_page))
    # The Basic scheme makes a browser ask for the key as a password.
    guarded_app = Guard(app, access, error_page, "Basic")
    if access.key is None:
        return guarded_app
    return SignIn(guarded_app, access.key)


def _script(name: str, request: Request) -> Response:
    return Response(read_asset(f"viewer/{name}"), headers=HEADERS, media_type="text/javascript")
