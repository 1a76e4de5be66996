"""`GET /chats/NAME`, which gives the messages of a caller's chat as they were sent and answered."""

from __future__ import annotations

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import with_names_only
from coterie._http.guard import HTTPError
from coterie._server.answers import unanswered_questions
from coterie._server.callers import caller_of
from coterie._server.responses import json_response
from coterie._server.service import Service
from coterie._store.chats import Chat, chat_key_in
from coterie._trace.data import question_text
from coterie._types.events import Question
from coterie._types.record import RunRecord

TURNS_PER_PAGE = 50


class ChatsAPI:
    """The route under /chats."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.routes = [Route("/chats/{name}", self.read)]

    async def read(self, request: Request) -> Response:
        """Respond with the latest turns of a chat, or with those before the turn that `before` names."""
        service = self._service
        caller = caller_of(request)
        chat = await service.find_chat(caller, request.path_params["name"])
        before = request.query_params.get("before")
        try:
            if before is not None and not (before.isprintable() and chat_key_in(before) == chat.key):
                raise ConfigError("It is no turn of this chat.")
            turns = await service.store.list_runs(chat=chat, before=before, limit=TURNS_PER_PAGE + 1)
        except ConfigError:
            raise HTTPError(400, "invalid_request", "`before` is the id of one of the chat's runs.") from None
        if not turns and before is None:
            raise HTTPError(404, "chat_not_found", "There is no such chat.")

        page = turns[:TURNS_PER_PAGE]
        messages = []
        questions = []
        for turn in reversed(page):
            events = await service.store.read(turn.id)
            record = RunRecord(events) if events else None
            if record and service.is_served(caller, record.started):
                messages += _messages_of(record, turn.status)
                questions += [
                    _question_data(record, each) for each in await unanswered_questions(service, record)
                ]
        earlier = page[-1].id if len(turns) > len(page) else None
        return json_response(
            {"name": chat.name, "messages": messages, "questions": questions, "before": earlier}
        )


def is_message_of(chat: Chat, message_id: str) -> bool:
    """Return whether an id is one that this route gives to a message of a chat."""
    return chat_key_in(message_id.rpartition("/")[0]) == chat.key


def interrupt_id(run_id: str, question: Question) -> str:
    """Return a question's id in AG-UI. It names the run too, since two turns may ask the same."""
    return f"{run_id}/{question.id}"


def _messages_of(record: RunRecord, status: str) -> list[dict[str, Any]]:
    texts = {"user": with_names_only(as_text(record.started.task))}
    if record.status == "done":
        texts["assistant"] = as_text(record.output)
    return [
        {"id": f"{record.id}/{role}", "role": role, "content": text, "run": record.id, "status": status}
        for role, text in texts.items()
    ]


def _question_data(record: RunRecord, question: Question) -> dict[str, Any]:
    return {
        "id": question.id,
        "text": question_text(question),
        "kind": question.kind,
        "run": record.id,
        "interrupt": interrupt_id(record.id, question),
    }
