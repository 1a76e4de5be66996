"""What a server tells its clients of a run.

Whoever has the server's key is its operator, and is told everything. A caller that `authorize` has let in is
a user of the product, and gets the answer, the progress and the questions. An error, a warning or an event
may quote a prompt or another agent's work, so such a caller gets only its kind.
"""

from __future__ import annotations

import logging
from dataclasses import asdict
from typing import Any

from coterie._foundation.errors import BadAttachment, StoreError, UnfitForModel
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.redaction import redact_value
from coterie._foundation.terminal import escape_for_terminal
from coterie._http.guard import HTTPError
from coterie._server.responses import RUN_ID_HEADER
from coterie._trace.data import event_data, question_text, record_result
from coterie._types.events import Event, Failure, Question
from coterie._types.paths import last_part
from coterie._types.record import RunRecord

_FAILED = "The server's log says why."
_WARNING = "The answer is less than was asked for. The server's log says how."

# The fields that a caller is sent of each type of event. It is sent no event of any other type.
_CALLERS_FIELDS = {
    "run_started": ("id", "task"),
    "run_resumed": (),
    "member_started": ("path", "name", "kind"),
    "member_ended": ("path",),
    "step_started": ("path", "name"),
    "step_ended": ("path",),
    "question": ("id", "text", "kind", "show", "schema"),
    "answer": ("id", "withdrawn"),
    "run_ended": ("status", "output"),
}

_log = logging.getLogger("coterie")


class Disclosure:
    """Puts runs into words and JSON for a server's clients."""

    def __init__(self, *, is_for_operator: bool) -> None:
        self.is_for_operator = is_for_operator

    def output_text(self, record: RunRecord) -> str:
        """Return the output of a run that has stopped. If it has none, an `HTTPError` says why."""
        if record.status == "done":
            return as_text(record.output)
        # A client that tried again by itself would pay for a second run.
        headers = {"X-Should-Retry": "false", RUN_ID_HEADER: record.id}
        if _was_refused(record):
            # The check's reason is left in the trace, since it would tell the client how to get past it.
            raise HTTPError(
                400, "input_refused", f"The input of run {record.id} was refused by a check.", headers
            )
        status, explanation = self._explain_missing_output(record)
        raise HTTPError(status, record.status, f"Run {record.id} {explanation}", headers)

    def state(self, record: RunRecord) -> dict[str, Any]:
        """Return the JSON that describes a run."""
        state = record_result(record)
        if not self.is_for_operator:
            shown = {question.id for question in self.questions(record)}
            state["questions"] = [question for question in state["questions"] if question["id"] in shown]
            state["warnings"] = self.warnings(record)
            state["usage"]["cost"] = None
            if state["error"]:
                state["error"] = "The input was refused by a check." if _was_refused(record) else _FAILED
        return state

    def warnings(self, record: RunRecord) -> list[dict[str, Any]]:
        warnings = [asdict(warning) for warning in record.warnings]
        if not self.is_for_operator:
            return [warning | {"text": _WARNING} for warning in warnings if warning["kind"] != "estimated"]
        redacted: list[dict[str, Any]] = redact_value(warnings)
        return redacted

    def questions(self, record: RunRecord) -> list[Question]:
        """Return the open questions that a client may see and answer."""
        return list(filter(self._may_answer, record.questions))

    def event(self, event: Event) -> dict[str, Any] | None:
        """Return a stored event as JSON, or None if it is not for the client."""
        if self.is_for_operator:
            return event_data(event)
        if event.type not in _CALLERS_FIELDS or (event.type == "question" and not self._may_answer(event)):
            return None
        fields = {name: getattr(event, name) for name in _CALLERS_FIELDS[event.type]}
        return {"type": event.type, "at": event.at, **fields}

    def server_error(self, status: int, code: str, problem: str) -> HTTPError:
        """Return an error of the server's or its team's own. A caller is told only that it is in the log."""
        if self.is_for_operator:
            return HTTPError(status, code, problem)
        _log.warning("A request failed: %s", escape_for_terminal(problem))
        if status == 400:  # The fault is in how the server is set up, and not in the request.
            return HTTPError(500, "server_error", _FAILED, {"X-Should-Retry": "false"})
        return HTTPError(status, code, _FAILED)

    def attachment_problem(self, error: BadAttachment) -> str:
        """Return why a client's file was refused. A caller is not told of the team's agents and models."""
        if self.is_for_operator or not isinstance(error, UnfitForModel):
            return str(error)
        _log.warning("A request failed: %s", escape_for_terminal(str(error)))
        return "This team cannot read an attachment of that kind or that size."

    def as_http_error(self, error: Exception) -> HTTPError:
        """Return whatever has broken a stream as the error for its last event."""
        if isinstance(error, HTTPError):
            return error
        if isinstance(error, StoreError):
            return self.server_error(503, "store_error", str(error))
        return self.server_error(500, "server_error", str(Failure.of(error)))

    def _may_answer(self, question: Question) -> bool:
        # Only the operator can know whether a tool whose result was lost has done its work. And a person who
        # is a check or a critic is shown a draft that the caller must not see before it has passed.
        is_check = question.kind == "approval" and last_part(question.path).startswith("ask#")
        return self.is_for_operator or not (is_check or question.kind == "repeat")

    def _explain_missing_output(self, record: RunRecord) -> tuple[int, str]:
        """Return an HTTP status, and the rest of a sentence that begins with the run's name."""
        if record.status == "failed":
            return 502, f"failed: {record.error}" if self.is_for_operator else f"failed. {_FAILED}"
        if record.status == "out_of_budget":
            return 402, f"is out of budget: {record.needs}" if self.is_for_operator else "is out of budget."
        if record.status != "waiting":
            return 409, f"is {record.status}."
        questions = self.questions(record)
        if not questions:
            return 409, f"is waiting. {record.needs}" if self.is_for_operator else "is waiting."
        listed = " ".join(f"{question.id}: {question_text(question)}" for question in questions)
        return 409, f"waits for a person. {listed}"


def _was_refused(record: RunRecord) -> bool:
    return bool(record.ended and record.ended.error and record.ended.error.kind == "InputRefused")
