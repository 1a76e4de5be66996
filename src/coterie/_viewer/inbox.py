"""The inbox of open questions, and the route that takes an answer."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from coterie._foundation.errors import ConfigError, StoreError
from coterie._http.guard import HTTPError, read_body
from coterie._runtime import Engine
from coterie._store import Store
from coterie._store.open import summary_of
from coterie._store.questions import runs_that_ask
from coterie._trace.entries import describe_answer
from coterie._trace.formatting import one_line
from coterie._trace.forms import QuestionForm, describe_given_answer
from coterie._trace.page import Refusal
from coterie._trace.templates import link
from coterie._types.answers import refuse_if_withdrawn
from coterie._types.record import RunRecord
from coterie._viewer.reader import Reader, views_of
from coterie._viewer.responses import HEADERS, Paging, error_page, is_from_script, page, whole_number

RUNS_PER_PAGE = 20
_QUOTED_ANSWER_WIDTH = 300


async def show_inbox(reader: Reader, request: Request) -> Response:
    """Handle `GET /inbox?answered=0|1&page=N`. The run that has waited longest comes first."""
    paging = Paging.of(request, RUNS_PER_PAGE)
    shows_answered = bool(whole_number(request, "answered"))
    async with reader.open() as store:
        is_answered = await store.submit(runs_that_ask, store.database)
        ids = paging.window([id for id in is_answered if is_answered[id] == shows_answered])
        summaries = [await summary_of(store, id) for id in ids[: paging.size]]
        views = await views_of(store, list(filter(None, summaries)))
    answered_count = sum(is_answered.values())
    return await page(
        request,
        "inbox.html",
        views=views,
        shows_answered=shows_answered,
        open_count=len(is_answered) - answered_count,
        answered_count=answered_count,
        page_links=paging.links(ids),
    )


async def answer_question(reader: Reader, request: Request) -> Response:
    """Handle `POST /answer?id=ID&question=QUESTION`. `QuestionForm` says what the form holds."""
    fields = await _read_form(request)
    question_id = request.query_params.get("question", "")
    try:
        async with reader.open() as store:
            run = await reader.requested_run(store, request)
            try:
                stored = await _leave_answer(store, RunRecord(run.events), question_id, fields)
            except ConfigError as error:
                # The run is read again, since another answer may have arrived meanwhile.
                run = await reader.requested_run(store, request)
                reason = await _other_answer(store, RunRecord(run.events), question_id) or str(error)
                if is_from_script(request):
                    raise HTTPError(400, "", reason) from None
                view = await reader.view(store, run, page=0)
                html = await asyncio.to_thread(view.render, Refusal(question_id, reason, fields))
                return HTMLResponse(html, 400, HEADERS)
    except (HTTPError, StoreError) as error:
        return error_page(request, error, typed=fields)
    if is_from_script(request):
        return PlainTextResponse(
            f"Your answer is recorded: {one_line(stored, _QUOTED_ANSWER_WIDTH)}", headers=HEADERS
        )
    return RedirectResponse(link("run", id=run.summary.id), 303, HEADERS)


async def _read_form(request: Request) -> dict[str, str]:
    body = await read_body(request)
    # A browser sends each line break of a text box as CR LF.
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    fields = {name: value.replace("\r\n", "\n") for name, value in pairs}
    if "value" not in fields and "choice" not in fields:
        raise HTTPError(400, "", "The form has no answer in it.")
    return fields


async def _leave_answer(store: Store, record: RunRecord, question_id: str, fields: Mapping[str, str]) -> str:
    """Put an answer in a run's inbox, and return what it says. Raise `ConfigError` if it is not taken."""
    refuse_if_withdrawn(record, question_id)
    question = record.open_questions.get(question_id)
    if question is None:
        raise ConfigError("That question is no longer waiting.")
    answer = QuestionForm.of(question).read(fields)
    async with Engine(store) as engine:
        await engine.answer(record.id, question, answer)
    return describe_given_answer(question, answer)


async def _other_answer(store: Store, record: RunRecord, question_id: str) -> str:
    """Return a sentence that gives the answer which a question already has, or "" if it has none."""
    question = record.asked.get(question_id)
    if question is None:
        return ""
    waiting = {message.question: message.value for message in await store.read_inbox(record.id)}
    if question_id in record.answers:
        answer = describe_answer(record.answers[question_id], is_verdict=question.kind != "question")
    elif question_id in waiting:
        answer = describe_given_answer(question, waiting[question_id])
    else:
        return ""
    quoted = one_line(answer, _QUOTED_ANSWER_WIDTH)
    return f"Your answer was not used. The question had been answered, and this stands: {quoted}"
