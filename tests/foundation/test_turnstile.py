import asyncio
from collections import Counter

from coterie._foundation.turnstile import Turnstile


async def test_a_burst_passes_in_order_and_a_few_at_a_time_though_some_give_up():
    turnstile = Turnstile(3)
    turn = 0
    turns = {}

    async def enter(number):
        await turnstile.pass_through()
        turns[number] = turn

    tasks = [asyncio.create_task(enter(number)) for number in range(30)]
    await asyncio.sleep(0)
    for task in tasks[10:20]:
        task.cancel()
    while not all(task.done() for task in tasks):
        turn += 1
        await asyncio.sleep(0)
    assert list(turns) == [*range(10), *range(20, 30)]
    assert max(Counter(turns.values()).values()) == 3
