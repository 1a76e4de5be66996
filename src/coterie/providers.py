"""What you need to write a model provider of your own, or a wrapper around any model."""

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from coterie._foundation.usage import Usage
from coterie._types.messages import Message, ToolCall, ToolResult
from coterie._types.own_provider import Provider, Wrapper
from coterie._types.provider import OnText, Reply, Request, ToolSchema

__all__ = [
    "ContentFiltered",
    "ContextOverflow",
    "Message",
    "ModelError",
    "ModelRefused",
    "OnText",
    "Provider",
    "Reply",
    "Request",
    "ToolCall",
    "ToolResult",
    "ToolSchema",
    "Usage",
    "Wrapper",
]
