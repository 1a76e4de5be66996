"""Mocks of the vendors' APIs that reject what the vendor would. Each is used like `tests.server.Server`."""

from tests.vendors.chat import Chat
from tests.vendors.messages import Messages
from tests.vendors.responses import Responses

__all__ = ["Chat", "Messages", "Responses"]
