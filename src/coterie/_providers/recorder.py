"""`Recorder`: standing between a test's runs and their real models, as `testing.recording` does."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coterie._foundation.errors import ConfigError, ModelError, stored_kind
from coterie._foundation.usage import Usage
from coterie._providers import recording_file
from coterie._providers.recording_file import RecordedCall
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider
from coterie._types.media import Media
from coterie._types.provider import OnText, Reply, Request

_HOW_TO_RECORD = (
    "If that is meant, run the test again with COTERIE_RECORD=1, which buys only the calls that have changed."
)


class Recorder:
    """The calls of one file. If it does not exist, or with `may_record`, those that it lacks are made."""

    def __init__(self, path: Path, *, may_record: bool) -> None:
        self.is_recording = may_record or not path.exists()
        self._path = path
        self._unused = recording_file.read_calls(path) if path.exists() else []
        self._used: list[RecordedCall] = []
        self._providers: dict[BoundProvider, BoundProvider] = {}
        self._lock = threading.Lock()

    def wrap(self, provider: BoundProvider) -> BoundProvider:
        if not provider.is_real:
            return provider
        if provider not in self._providers:
            self._providers[provider] = _RecordedProvider(self, provider)
        return self._providers[provider]

    async def reply(
        self, provider: BoundProvider, request: Request, on_text: OnText
    ) -> tuple[Reply, Usage | None]:
        asked = recording_file.describe_request(provider.label, request)
        call = self._take(asked)
        if call:
            reply, usage = recording_file.outcome_of(call)
            on_text(reply.message.text)
            return reply, usage
        if not self.is_recording:
            raise ConfigError(
                f"{self._path} has no reply to this request of {request.agent}.\n"
                f"{recording_file.difference_from(asked, self._unused)}\n{_HOW_TO_RECORD}"
            )
        try:
            reply, usage = await provider.reply(request, on_text)
        except ModelError as error:
            if stored_kind(error) != "ModelError":  # A refusal is the model's answer, and an outage is none.
                self._used.append(recording_file.with_outcome(asked, error, error.usage))
            raise
        self._used.append(recording_file.with_outcome(asked, reply, usage))
        return reply, usage

    def _take(self, asked: RecordedCall) -> RecordedCall | None:
        with self._lock:
            matches = [call for call in self._unused if call["request"] == asked["request"]]
            if not matches:
                return None
            call = max(matches, key=lambda call: call["agent"] == asked["agent"])
            self._unused.remove(call)
            self._used.append(call)
            return call

    def finish(self, *, has_failed: bool) -> None:
        """Write the file, or raise `ConfigError` if a replay has not made all of its calls."""
        if self.is_recording:
            # A test that failed midway may yet need the calls that it did not reach.
            calls = self._used + (self._unused if has_failed else [])
            if calls or self._unused:
                # Agents that work at once end in any order, which must not show in a diff.
                recording_file.write_calls(self._path, sorted(calls, key=lambda call: call["agent"]))
        elif self._unused and not has_failed:
            raise ConfigError(
                f"{self._path} has calls that were not made: {len(self._unused)}, of which the first is by "
                f"{self._unused[0]['agent']}. {_HOW_TO_RECORD}"
            )


class _RecordedProvider(BoundProvider):
    """It has no fallback, since a test must record the model that it names."""

    def __init__(self, recorder: Recorder, inner: BoundProvider) -> None:
        self._recorder = recorder
        self._inner = inner
        self.label = inner.label
        self.settings = inner.settings
        self.max_tokens = inner.max_tokens
        self.default_max_tokens = inner.default_max_tokens
        self.min_output_tokens = inner.min_output_tokens
        self.tool_tokens = inner.tool_tokens
        self.retries = inner.retries
        self.is_real = recorder.is_recording

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        return await self._recorder.reply(self._inner, request, on_text)

    def adapt(self, request: Request) -> Request:
        return self._inner.adapt(request)

    @property
    def media(self) -> Media:
        return self._inner.media

    def check(self) -> None:
        if self._recorder.is_recording:
            self._inner.check()

    async def ensure_ready(self) -> None:
        if self._recorder.is_recording:
            await self._inner.ensure_ready()

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        return self._inner.cost(usage, settings)
