"""Mocks of the vendors' APIs that reject what the vendor would. Each is used like the plain `Server`."""

from tests.support.vendors.chat import Chat
from tests.support.vendors.messages import Messages
from tests.support.vendors.responses import Responses

__all__ = ["Chat", "Messages", "Responses"]
