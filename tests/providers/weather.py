"""Servers that fail at random or are overloaded, and teams that must get through."""

import asyncio
import json

from coterie import Agent, Context, ModelError, Pipeline, run
from tests.support.model_server import Raw, Say

ANSWER = "one two three four five six"


def busy(status=429, **headers):
    """Return an error response that says that the server is busy."""
    return Raw(json.dumps({"error": {"message": "Busy.", "code": "rate_limit_exceeded"}}), status, headers)


async def stormy_runs(server, rng, runs=200):
    """Return how many five-call runs finish while 30% of requests fail."""

    def reply(body):
        if rng.random() >= 0.3:
            return ANSWER
        whole = server._reply(Say(ANSWER), body).body
        cut = whole[: rng.randrange(whole.index("six"))]
        return rng.choice([busy(429), busy(500), busy(529), Raw(cut, drop=True), Raw(cut)])

    async def run_finishes():
        try:
            done = await run(Pipeline(*[Agent("a")] * 5), "Go.", model=model)
        except ModelError:
            return False
        assert set(done.outputs.values()) == {ANSWER}
        return True

    model = server.says(reply).model()
    return sum(await asyncio.gather(*(run_finishes() for _ in range(runs))))


class Narrow:
    """Makes a server take `room` requests at a time, and answer 429 with these headers to the rest.

    `most` is the most requests that it has served at once, and `refused` counts the 429s.
    """

    def __init__(self, server, room=4, **headers):
        self.room = room
        self.headers = headers
        self.active = 0
        self.most = 0
        self.refused = 0
        server.says(self.reply)

    async def reply(self, body):
        if self.active >= self.room:
            self.refused += 1
            return busy(**self.headers)
        self.active += 1
        self.most = max(self.most, self.active)
        await asyncio.sleep(0.02)
        self.active -= 1
        return ANSWER


async def crowd(ctx: Context, size: int):
    """Run `size` agents at once."""
    return await ctx.map(Agent("a"), range(size))
