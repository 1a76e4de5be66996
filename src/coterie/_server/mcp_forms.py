"""A run's question as an MCP form, which holds only texts, numbers and switches, and the reply to it."""

from __future__ import annotations

from typing import Any

from mcp import types

from coterie._trace.data import question_text
from coterie._types.answers import expected_answer
from coterie._types.events import Question

_FORM_TYPES = ("string", "integer", "number", "boolean")


def form_of(question: Question) -> types.ElicitRequestFormParams:
    fields: dict[str, Any]
    if question.kind != "question":
        fields = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    elif question.schema.get("type") in _FORM_TYPES:
        fields = {"answer": question.schema}
    else:
        fields = {"answer": {"type": "string", "description": expected_answer(question)}}
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    return types.ElicitRequestFormParams(message=question_text(question), requested_schema=schema)


def answer_in(question: Question, reply: object) -> Any:
    """Return the answer in a reply, or None if it has none. To decline an approval is to refuse it."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    content = (reply.content or {}) if reply.action == "accept" else {}
    if question.kind == "question":
        return content.get("answer")
    return True if content.get("approved") is True else f"no: {content.get('reason', '')}"
