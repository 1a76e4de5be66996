"""`Service`: what every protocol uses to start runs for its requests, to answer them and to read them."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from coterie._cluster import backend_for
from coterie._documents.attachment import Attachment
from coterie._documents.content_parts import with_attachments
from coterie._foundation.counts import check_count
from coterie._foundation.errors import BadAttachment, ConfigError
from coterie._foundation.jsonvalue import as_text, digest, encode_json
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import AttachmentTable, using_attachments
from coterie._foundation.textfile import MIB
from coterie._http.guard import HTTPError
from coterie._runtime import (
    DEFAULT_BUDGET,
    Engine,
    Labels,
    MakeDeps,
    RunRequest,
    check_make_deps,
    is_conversation_for,
    named_teams,
    read_conversation,
)
from coterie._server.active_runs import ActiveRun, ActiveRuns
from coterie._server.callers import Caller
from coterie._server.client_messages import ChatMessage, to_history
from coterie._server.disclosure import Disclosure
from coterie._server.driving import Driving, check_same_request
from coterie._server.feed import speakers_by_team
from coterie._server.left_runs import LeftRuns
from coterie._server.origin import ServedOrigin, make_run_id
from coterie._server.resumer import PausedRuns, Resumer
from coterie._store import Store
from coterie._store.chats import MAX_OWNED_CHAT_NAME, Chat
from coterie._store.open import StoreName
from coterie._team.member import DeclaredMember, Member, defaults_of
from coterie._team.task import typed_task
from coterie._types.budget import Budget, overlay_budget, require_budget
from coterie._types.events import Event, RunStarted
from coterie._types.labels import check_labels
from coterie._types.messages import Message, texts_of, to_messages
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord, start_of

MAX_CONCURRENCY = 100_000
# A turn's id stands in addresses and headers. With no "~", no name can pose as another owner's chat.
_CHAT_NAME = re.compile(rf"[A-Za-z0-9_.:@+=-]{{1,{MAX_OWNED_CHAT_NAME}}}")

# The rest of a request's body is for attachments.
MAX_TEXT = 4 * MIB


class Service:
    """The teams of a server, and their runs. The options are those of `create_app`.

    `sources` has what a run is to record of where its team came from, by the name of the team.
    """

    # These are set while the service is open.
    engine: Engine
    store: Store
    resumer: Resumer
    _driving: Driving

    def __init__(
        self,
        teams: Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]],
        *,
        budget: Budget | str | None,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        store: StoreName,
        temporal: str | None,
        labels: Labels,
        make_deps: MakeDeps | None,
        stream: Collection[str] | None,
        has_authorize: bool,
        sources: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        check_labels(*labels)
        check_make_deps(make_deps)
        check_count("concurrency", concurrency, MAX_CONCURRENCY)
        if has_authorize and labels.owner:
            raise ConfigError("With authorize, each caller is an owner. Leave out the server's own owner.")
        self.teams = named_teams(teams, model, values)
        self.default_caller = Caller(
            labels.owner, labels.account, dict(labels.tags or {}), dict(values or {})
        )
        self.disclosure = Disclosure(is_for_operator=not has_authorize)
        self._budget = None if budget is None else require_budget(budget)
        self._model = model
        self._make_deps = make_deps
        self._sources = sources or {}
        self._store_name = store
        self._temporal_address = temporal
        self._paused_runs = PausedRuns(labels.owner)
        speakers = speakers_by_team(self.teams, stream)
        self.active_runs = ActiveRuns(concurrency, speakers, self.disclosure, self._paused_runs.note_stop)
        self.left_runs = LeftRuns(self.active_runs)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Open the store, accept runs and continue paused ones. On exit, suspend the runs under way."""
        backend = backend_for(self._temporal_address)
        async with Engine(self._store_name, backend=backend, ignore_recorded_models=True) as engine:
            await engine.check_options(self.default_caller.account)
            for team in self.teams.values():
                await engine.check_workers(team)
            self.engine = engine
            self.store = engine.store
            self._driving = Driving(engine, self.active_runs, self._model, self._make_deps, self._sources)
            self.resumer = Resumer(engine, self.teams, self._driving, self.active_runs, self._paused_runs)
            self.active_runs.open()
            watcher = asyncio.create_task(self.resumer.watch())
            try:
                yield
            finally:
                watcher.cancel()
                await asyncio.gather(self.active_runs.suspend(), watcher, return_exceptions=True)

    def team(self, name: str) -> Member[Any]:
        """Return a team. Raises `HTTPError` if there is none of that name."""
        if name not in self.teams:
            message = f"No team is called {name!r:.80}. {did_you_mean(name, self.teams)}"
            raise HTTPError(404, "model_not_found", message)
        return self.teams[name]

    def description_of(self, name: str) -> str:
        """Return what another agent is told about a team."""
        team = self.team(name)
        own = team.description if isinstance(team, DeclaredMember) else (team.__doc__ or "").strip()
        return own or f"Give a task to the team {name}."

    # Starting runs.

    async def start(
        self,
        caller: Caller,
        team_name: str,
        task: Any,
        *,
        history: Sequence[ChatMessage] = (),
        attachments: Sequence[Attachment] = (),
        chat: str | None = None,
        user: str | None = None,
        values: Mapping[str, Any] | None = None,
        budget: str | None = None,
        idempotency_key: str | None = None,
    ) -> ActiveRun:
        """Start a run in the background. For a retry, return the run that the request already has.

        With `chat`, the run is that chat's next turn, and `history` counts only if the chat is new. `user` is
        the one that the client names, which only the operator's may.

        Raises:
            HTTPError: If the request is invalid, or the server cannot take another run now.
        """
        team = self.team(team_name)
        values = self._values_from_client(values, user)
        if chat is not None:
            await self.find_chat(caller, chat)
        id = make_run_id(idempotency_key, caller.owner, chat)
        try:
            # A client's text can refer only to the files that came with it.
            with using_attachments(AttachmentTable(attachments)):
                messages = to_history(history)
                _check_task(team, task, messages, is_turn=bool(chat or messages))
                request = RunRequest(
                    team,
                    typed_task(team, task),
                    model=self._model,
                    id=None if chat else id,
                    chat=chat,
                    values={**values, **caller.values},
                    history=None if chat else messages,
                    budget=self._budget_for(team, budget),
                    owner=caller.owner,
                    account=caller.account,
                    tags=caller.tags,
                )
            # This hash is stored. It covers only what the client sent, since the server's options may change.
            turns = chat or [(message.role, message.text) for message in request.messages]
            request_hash = digest(encode_json([team_name, task, turns, values, budget]))
        except (ConfigError, ValueError) as error:
            code = error.code if isinstance(error, BadAttachment) else "invalid_request"
            raise HTTPError(400, code, str(error)) from None
        if chat:
            request.messages = to_messages(messages)

        origin = ServedOrigin(team_name, request_hash)
        run = self.active_runs.get(id) if idempotency_key else self._rejoin_left_run(caller, origin)
        if run:
            check_same_request(run.request_hash, request_hash)
            return run
        key_id = id if idempotency_key else None
        drive = partial(self._driving.start, request=request, origin=origin, key_id=key_id)
        return self.active_runs.launch(id, origin, drive, has_key=bool(idempotency_key))

    def _values_from_client(self, values: Mapping[str, Any] | None, user: str | None) -> dict[str, Any]:
        """Values go into system prompts and name memories, so a caller's come only from `authorize`."""
        if self.disclosure.is_for_operator:
            return {**(values or {}), **({} if user is None else {"user": user})}
        if values:
            raise HTTPError(403, "forbidden", "This server sets each caller's values, so a request has none.")
        return {}

    def _rejoin_left_run(self, caller: Caller, origin: ServedOrigin) -> ActiveRun | None:
        self.active_runs.check_is_accepting()
        id = self.left_runs.take(caller.owner, origin.request_hash)
        if id is None:
            return None
        drive = partial(
            self._driving.continue_or_read, team=self.teams[str(origin.team_name)], resumes_cancelled=True
        )
        return self.active_runs.get(id) or self.active_runs.launch(id, origin, drive, has_key=False)

    def _budget_for(self, team: Member[Any], requested: str | None) -> Budget | None:
        """Return the budget of a run. A request may lower a cap or add one, but never raise one."""
        allowed = overlay_budget(defaults_of(team).budget, self._budget)
        if requested is None:
            return allowed
        caps = (allowed or DEFAULT_BUDGET).model_dump(exclude_none=True)
        for unit, cap in require_budget(requested).model_dump(exclude_none=True).items():
            caps[unit] = min(cap, caps.get(unit, cap))
        return Budget(**caps)

    async def rejoin(self, record: RunRecord) -> ActiveRun:
        """Return a stored run as it goes on, here or in another process. One that cannot is only read."""
        while run := self.active_runs.get(record.id):
            if run.record is None:
                return run
            await run.wait_until_stopped()  # It has paused, and is about to let go of the run.
            await asyncio.sleep(0)
        origin = ServedOrigin.of(record.started)
        drive = partial(self._driving.continue_or_read, team=self.teams[str(origin.team_name)])
        return self.active_runs.launch(record.id, origin, drive, has_key=True)

    # Reading. A caller reaches only its own runs, and only those that a server began for one of these teams.

    async def read_run(self, caller: Caller, id: str) -> RunRecord:
        """Return the record of a run. Raises `HTTPError` if the caller may not reach it."""
        return RunRecord(await self._read_served_events(caller, id))

    async def check_run(self, caller: Caller, id: str) -> None:
        """Raise `HTTPError` unless the caller may reach this run."""
        await self._read_served_events(caller, id, stop=1)

    async def find_chat(self, caller: Caller, name: str) -> Chat:
        """Return the caller's chat of a name, which may have no turn yet.

        Raises:
            HTTPError: If no chat can have the name, or the chat was last used by another program.
        """
        if not _CHAT_NAME.fullmatch(name):
            rule = f"1 to {MAX_OWNED_CHAT_NAME} letters, digits and the marks _ . : @ + = -"
            raise HTTPError(400, "invalid_request", f"A chat's name is {rule}, not {name!r:.60}.")
        chat = Chat(name, caller.owner)
        for newest in await self.store.list_runs(chat=chat, limit=1):
            events = await self.store.read(newest.id, stop=1)
            if events and not self.is_served(caller, start_of(events)):
                raise HTTPError(409, "chat_not_served", "That name is taken. Choose another for this chat.")
        return chat

    def is_served(self, caller: Caller, started: RunStarted) -> bool:
        """Return whether a caller may reach the run that began so."""
        is_own = caller.owner in (None, started.owner)
        return is_own and ServedOrigin.of(started).team_name in self.teams

    async def _read_served_events(self, caller: Caller, id: str, stop: int | None = None) -> list[Event]:
        events = await self.store.read(id, stop=stop) if id.isprintable() else []
        if events and self.is_served(caller, start_of(events)):
            return events
        raise HTTPError(404, "run_not_found", "There is no such run.")


def _check_task(team: Member[Any], task: Any, history: Sequence[Message], *, is_turn: bool) -> None:
    """Raise `ConfigError` or ValueError for a task that no run can take, or `HTTPError` for too much text."""
    if not as_text(task).strip():
        raise ConfigError("The task is empty.")
    if is_conversation_for(team, task) and read_conversation(task)[0] and is_turn:
        raise ConfigError("The task holds earlier messages, so it can be no turn of a chat.")
    if len(encode_json([with_attachments(task), texts_of(history)])) > MAX_TEXT:
        problem = f"The request's text is over the limit of {MAX_TEXT // MIB} MiB."
        raise HTTPError(413, "request_too_large", problem)
