"""Random team code that races in every way that asyncio offers, and logs all that it observes.

A program is a tree of `[kind, number, children]` lists, so that it can be a run's task. Each kind is the name
of a method of `NodeKinds`.
"""

import asyncio
import itertools
import random
from contextlib import suppress

from coterie import Agent, Context, ModelError, StepError, tool

LEAVES = ["agent", "agent", "step", "sleep"]
BRANCHES = [
    "sequence",
    "gather",
    "wait",
    "as_completed",
    "own_coroutines",
    "group",
    "queue",
    "timeout",
    "wait_for",
    "cancel",
    "semaphore",
    "map",
    "shield",
]
agent = Agent("agent")


def random_tree(rng, depth, numbers):
    if depth == 0:
        return [rng.choice(LEAVES), next(numbers), []]
    children = [random_tree(rng, rng.randrange(depth), numbers) for _ in range(rng.randint(2, 4))]
    return [rng.choice(BRANCHES), next(numbers), children]


def random_program(seed, depth=3):
    return random_tree(random.Random(seed), depth, itertools.count())


@tool(idempotent=True)
async def flaky(number: int) -> str:
    await asyncio.sleep(random.random() / 500)
    if random.random() < 0.15:
        raise ValueError(number)
    return f"{number}:{random.random()}"


async def team(ctx: Context, tree: list) -> list:
    return await interpret(ctx, tree, [])


async def interpret(ctx, tree, log):
    """Run a program, adding to `log` how each of its nodes ended. Return a copy of the log."""

    async def node(ctx: Context, tree):
        kind, number, children = tree
        # These objects make the addresses of later ones differ from run to run.
        padding = [object() for _ in range(random.randrange(40))]
        run_node = getattr(NodeKinds(ctx, node, log, number), kind)
        try:
            result = await run_node(children)
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                log.append([number, type(error).__name__])
            raise
        log.append([number, result, asyncio.get_running_loop().time()])
        del padding
        return result

    with suppress(ModelError, StepError):
        await ctx.run(node, tree)
    return list(log)


class NodeKinds:
    """How each kind of node runs its children."""

    def __init__(self, ctx, node, log, number):
        self.ctx = ctx
        self.node = node
        self.log = log
        self.number = number

    def start(self, child):
        return self.ctx.run(self.node, child)

    async def try_child(self, child):
        """Return a child's result, or "failed"."""
        try:
            return await self.start(child)
        except (ModelError, StepError):
            return "failed"

    async def agent(self, _):
        return await self.ctx.run(agent, f"{self.number} after {len(self.log)}")

    async def step(self, _):
        return await self.ctx.step(flaky, self.number)

    async def sleep(self, _):
        await asyncio.sleep(0.001)

    async def sequence(self, children):
        return [await self.try_child(child) for child in children]

    async def gather(self, children):
        return await asyncio.gather(*map(self.start, children))

    async def wait(self, children):
        tasks = [asyncio.create_task(self.try_child(child)) for child in children]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.wait(tasks)
        return [task.result() for task in done]

    async def as_completed(self, children):
        return [await future for future in asyncio.as_completed(map(self.start, children))]

    async def own_coroutines(self, children):
        return [
            await future for future in asyncio.as_completed([self.try_child(child) for child in children])
        ]

    async def group(self, children):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.start(child)) for child in children]
            return [task.result() for task in tasks]

    async def queue(self, children):
        queue = asyncio.Queue(maxsize=1)
        finished = []

        async def worker(name):
            while child := await queue.get():
                finished.append([name, await self.try_child(child)])

        async with asyncio.TaskGroup() as group:
            for name in "ab":
                group.create_task(worker(name))
            for item in [*children, None, None]:
                await queue.put(item)
        return finished

    async def timeout(self, children):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.004):
                return await self.group(children)

    async def wait_for(self, children):
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.sequence(children), 0.004)

    async def cancel(self, children):
        victim = asyncio.create_task(self.group(children[1:]))
        await self.try_child(children[0])
        victim.cancel()
        return [str(outcome) for outcome in await asyncio.gather(victim, return_exceptions=True)]

    async def semaphore(self, children):
        gate = asyncio.Semaphore(2)

        async def gated(child):
            async with gate:
                return await self.try_child(child)

        return await asyncio.gather(*map(gated, children))

    async def map(self, children):
        return await self.ctx.map(self.node, children, limit=2)

    async def shield(self, children):
        task = asyncio.create_task(self.sequence(children))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(task), 0.002)
        return await task
