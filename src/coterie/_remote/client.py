"""Talking to a remote agent through the official SDK. It is imported only when an agent is called."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError, TaskNotFoundError

from coterie._documents.attachment import Attachment
from coterie._foundation.callbacks import call_sync_or_async
from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported
from coterie._foundation.errors import ConfigError, StepError
from coterie._foundation.redaction import read_key, register_token
from coterie._remote.parts import output_in, parts_of
from coterie._remote.task_state import TaskState
from coterie._types.connection_lost import ConnectionLost
from coterie._types.secret import Secret, check_header_value

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CONNECT_TIMEOUT = 10.0
# A task is asked for at intervals that grow from the first of these seconds to the second.
_FIRST_INTERVAL = 0.05
_LONGEST_INTERVAL = 2.0
_QUOTED_CHARS = 300

_FAILURES = {
    a2a.TASK_STATE_FAILED: "failed",
    a2a.TASK_STATE_CANCELED: "cancelled its task",
    a2a.TASK_STATE_REJECTED: "refused the task",
    a2a.TASK_STATE_AUTH_REQUIRED: "needs a further sign-in, which cannot be given here",
}


@asynccontextmanager
async def connect(
    url: str, key: Any, key_variable: str | None, seconds: float
) -> AsyncIterator[RemoteClient]:
    """Yield a client for the agent at an address. It follows no redirect, so the key goes nowhere else."""
    token = await _token(key, key_variable)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    timeout = httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT))
    with dotenv_exported(*NETWORK_VARIABLES):
        http = httpx2.AsyncClient(headers=headers, timeout=timeout, follow_redirects=False)
    async with http:
        yield RemoteClient(url, http, seconds)


async def _token(key: Secret | None, variable: str | None) -> str | None:
    if variable:
        token = read_key(variable)
        if not token:
            raise ConfigError(f"{variable} is not set, in the environment or in .env.")
        return token
    if key is None:
        return None
    token = check_header_value(await call_sync_or_async(key.source) if callable(key.source) else key.source)
    register_token(token)
    return token


class RemoteClient:
    """One step's exchange with an agent. Its methods raise `StepError` if the agent cannot be used."""

    def __init__(self, url: str, http: httpx2.AsyncClient, seconds: float) -> None:
        self._url = url
        self._http = http
        self._seconds = seconds

    async def start(self, task: Any, files: Sequence[Attachment]) -> TaskState:
        """Send a task, and return as soon as the agent has given it an id."""
        try:
            return await self._send(a2a.Message(parts=parts_of(task, files)))
        except A2AError as error:
            raise self._error("refused the message", error) from None

    async def answer(self, asking: TaskState, text: str) -> TaskState:
        """Answer a task's question. If the agent finds that the answer does not fit, it is asked again."""
        message = a2a.Message(task_id=asking.task, context_id=asking.context, parts=[a2a.Part(text=text)])
        if asking.question:
            message.metadata["question"] = asking.question
        try:
            now = _state_of(await (await self._client()).get_task(a2a.GetTaskRequest(id=asking.task)))
            if now.status != asking.status:  # The answer must not be taken for that of a later question.
                note = "The last question was settled elsewhere, so its answer was not sent.\n"
                return now.model_copy(update={"text": note + now.text}) if now.state == "asking" else now
            seen = await self._send(message)
        except InvalidParamsError as error:
            return asking.model_copy(update={"text": f"{asking.text}\nThe last answer was refused: {error}"})
        except A2AClientError as error:
            raise self._error("could not be given the answer", error) from None
        except A2AError as error:
            return asking.model_copy(update={"state": "failed", "text": f"refused the answer: {error}"})
        # The agent may not have got to the answer yet, and still show the same question.
        if seen.state == "working" or (seen.state == "asking" and seen.status == asking.status):
            return asking.model_copy(update={"state": "working"})
        return seen

    async def wait(self, working: TaskState) -> TaskState:
        """Return a task once it has ended or has a new question. An agent may restart meanwhile."""
        problem: Exception | None = None
        client = None
        interval = _FIRST_INTERVAL
        try:
            async with asyncio.timeout(self._seconds):
                while True:
                    try:
                        client = client or await self._client()
                        seen = _state_of(await client.get_task(a2a.GetTaskRequest(id=working.task)))
                        if seen.state != "working" and (seen.state, seen.status) != (
                            "asking",
                            working.status,
                        ):
                            return seen
                        problem = None
                    except TaskNotFoundError:
                        return working.model_copy(update={"state": "failed", "text": "has lost its task."})
                    except (A2AError, StepError) as error:
                        problem = error
                    await asyncio.sleep(interval)
                    interval = min(2 * interval, _LONGEST_INTERVAL)
        except TimeoutError:
            cause = f" The last request failed: {str(problem)[:_QUOTED_CHARS]}" if problem else ""
            raise StepError(
                f"The agent at {self._url} did not finish within {self._seconds:g} s. Resuming the run waits "
                f"for the same task.{cause}"
            ) from None

    async def _send(self, message: a2a.Message) -> TaskState:
        """Raise `A2AError` if the agent turned the message away, and `ConnectionLost` if it may have it."""
        client = await self._client()
        message.role = a2a.ROLE_USER
        message.message_id = str(uuid4())  # It is sent again only if a person wants that done.
        try:
            async with asyncio.timeout(self._seconds):
                [response] = [
                    each async for each in client.send_message(a2a.SendMessageRequest(message=message))
                ]
        except Exception as error:
            if _was_turned_away(error):
                raise
            cause = str(error)[:_QUOTED_CHARS] or f"nothing came within {self._seconds:g} s"
            raise ConnectionLost(
                f"The agent at {self._url} gave no answer that can be read, and may have the message: {cause}"
            ) from None
        if response.HasField("task"):
            return _state_of(response.task)
        return TaskState(state="done", output=output_in(response.message.parts))

    async def _client(self) -> Client:
        """Read the agent's card, and return a client for an interface at the address that the user gave."""
        try:
            card = await A2ACardResolver(self._http, self._url).get_agent_card()
            origins = [_origin_of(each.url) for each in card.supported_interfaces]
        except Exception as error:  # The SDK lets out many kinds for a card of the wrong shape.
            raise self._error("has no card that can be read", error) from None
        own_origin = _origin_of(self._url)
        usable = [
            each
            for each, origin in zip(card.supported_interfaces, origins, strict=True)
            if origin == own_origin and each.protocol_binding in _BINDINGS
        ]
        if not usable and set(origins) - {own_origin}:
            other = min(set(origins) - {own_origin})
            raise StepError(
                f"The card of the agent at {self._url} says that it is at {other:.200}. Nothing is sent to "
                "an address that you have not given. If you trust that one, give it as the url."
            )
        if not usable:
            raise StepError(f"The card of the agent at {self._url} offers neither JSON-RPC nor REST.")
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(usable)
        config = ClientConfig(
            streaming=False, polling=True, httpx_client=self._http, supported_protocol_bindings=_BINDINGS
        )
        return ClientFactory(config).create(card)

    def _error(self, summary: str, cause: Exception) -> StepError:
        status = _status_of(cause)
        if status in (401, 403):
            return StepError(
                f"The agent at {self._url} answered HTTP {status}. Check api_key or api_key_env."
            )
        if isinstance(cause.__cause__, httpx2.TransportError):
            reason = str(cause.__cause__).rstrip(".") or type(cause.__cause__).__name__
            return StepError(f"The agent at {self._url} could not be reached: {reason}.")
        quote = f"HTTP {status}" if status else str(cause)[:_QUOTED_CHARS].rstrip(".")
        return StepError(f"The agent at {self._url} {summary}: {quote}.")


def _origin_of(url: str) -> str:
    address = httpx2.URL(url)
    return f"{address.scheme}://{address.netloc.decode()}"


def _status_of(error: Exception) -> int | None:
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx2.HTTPStatusError) else None


def _was_turned_away(error: Exception) -> bool:
    if isinstance(error, A2AClientError):
        status = _status_of(error)
        is_unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        return is_unsent or (status is not None and (status < 500 or status == 503))
    return isinstance(error, A2AError) and not isinstance(error, InternalError)


def _state_of(task: a2a.Task) -> TaskState:
    status = task.status
    said = "\n".join(part.text for part in status.message.parts if part.text)
    seen = TaskState(task=task.id, context=task.context_id, state="working")
    if status.state == a2a.TASK_STATE_COMPLETED:
        parts = [part for artifact in task.artifacts for part in (*artifact.parts, a2a.Part(text="\n\n"))][
            :-1
        ]
        seen.state = "done"
        seen.output = output_in(parts or status.message.parts)
    elif status.state == a2a.TASK_STATE_INPUT_REQUIRED:
        seen.state = "asking"
        seen.text = said or "It needs more input, and does not say what."
        seen.status = f"{status.message.message_id} {status.timestamp.ToJsonString()} {said}"
        seen.question = (
            str(status.message.metadata["question"]) if "question" in status.message.metadata else ""
        )
    elif status.state in _FAILURES:
        seen.state = "failed"
        seen.text = f"{_FAILURES[status.state]}: {said[:_QUOTED_CHARS] or 'it gave no reason.'}"
    return seen
