"""Sends each scripted exchange through a real client and a strict mock."""

import asyncio
from contextlib import contextmanager

import pytest

from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.http import ConnectionPool
from coterie.testing import ScriptedModel
from tests.support.model_server import Say


@contextmanager
def relayed(mock):
    """Make every `ScriptedModel` speak through a mock of this class, which must reject nothing."""
    scripted_reply = ScriptedModel.complete
    one_at_a_time = asyncio.Lock()

    async def complete(self, request, on_text):
        line, _ = await scripted_reply(self, request, lambda text: None)
        calls = [(call.name, call.arguments) for call in line.message.calls]
        connections = ConnectionPool()
        async with one_at_a_time:
            server.says(Say(line.message.text, calls, "length" if line.cut else None, thinking="Hmm."))
            try:
                return await RemoteProvider(server.model(), connections).reply(request, on_text)
            finally:
                await connections.close()

    with mock() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptedModel, "complete", complete)
        yield
    assert server.rejections == []
