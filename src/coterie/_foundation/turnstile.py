"""`Turnstile`: spreading a burst of work over many turns of the event loop."""

from __future__ import annotations

import asyncio
from collections import deque


class Turnstile:
    """Lets only a few tasks through in each turn of the loop, in the order in which they came.

    It limits how quickly work begins, and not how much is under way, so no task waits for another to end.
    """

    def __init__(self, per_turn: int) -> None:
        self._per_turn = per_turn
        self._passed = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def pass_through(self) -> None:
        loop = asyncio.get_running_loop()
        if self._passed < self._per_turn:
            self._count_one(loop)
            return
        turn = loop.create_future()
        self._waiting.append(turn)
        await turn

    def _count_one(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._passed:
            loop.call_soon(self._begin_turn, loop)
        self._passed += 1

    def _begin_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._passed = 0
        while self._waiting and self._passed < self._per_turn:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                self._count_one(loop)
