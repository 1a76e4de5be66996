"""The application that `soak_audit` kills, edits and deploys. As a script, it works through its orders.

Its arguments are the model's address, the version of its team, and a file with the numbers of the orders.
"""

import asyncio
import json
import signal
import sys
from contextlib import suppress
from pathlib import Path

from coterie import Agent, CoterieError, Model, Parallel, Pipeline, Runner

STORE = "runs.db"
ACCOUNT = "shop"
MAILS_LOG = "mails.log"
BEGUN_LOG = "begun.log"
AT_ONCE = 40
CALLS_NEEDED = 5
PRICE = {"input": 1, "output": 4}


def cap_on_calls(order):
    """Some orders have too little, some just enough if nothing goes wrong, and most have plenty."""
    return {0: CALLS_NEEDED - 1, 1: CALLS_NEEDED}.get(order % 20, 40)


def cap_on_dollars(order):
    """One order in ten has this cap in place of the account. It is worth between two calls and all five."""
    return 0.0008 + order % 100 / 50_000 if order % 10 == 2 else None


def budget_options(order):
    calls, dollars = f"{cap_on_calls(order)} calls", cap_on_dollars(order)
    return {"budget": f"{calls}, ${dollars:.5f}"} if dollars else {"budget": calls, "account": ACCOUNT}


def append_line(name, line):
    with Path(name).open("a", encoding="utf-8") as log:
        log.write(f"{line}\n")


async def send(order: str) -> str:
    """Send a mail, with time on both sides of that for a kill to land."""
    await asyncio.sleep(0.01)
    append_line(MAILS_LOG, order)
    await asyncio.sleep(0.01)
    return "sent"


def make_team(version):
    """Each version edits the instructions of one more agent."""

    def agent(place, name, **fields):
        edits = (version + place) // 4
        return Agent(name, f"{name} {edits}", prompt="{input}", max_tokens=50, **fields)

    checks = Parallel(agent(1, "legal"), agent(2, "style"))
    return Pipeline(agent(0, "clerk", tools=[send]), checks, agent(3, "writer"))


def answer_from_the_log(question):
    """Answer as a person would when a result is lost: look whether the mail went out."""
    was_sent = question.show["order"] in Path(MAILS_LOG).read_text(encoding="utf-8").splitlines()
    return "done: sent" if was_sent else "yes"


async def work(runner, team, orders):
    for order in orders:
        id = f"order{order}"
        append_line(BEGUN_LOG, order)
        options = {"id": id, **budget_options(order)}
        answers = {}
        with suppress(CoterieError):  # The next process tries it again.
            while True:
                run = await runner.run(team, id, answers=answers, allow_changes=True, **options)
                if run.status != "waiting":
                    break
                answers = {question.id: answer_from_the_log(question) for question in run.questions}


async def main(url, version, orders_file):
    orders = iter(json.loads(Path(orders_file).read_bytes()))
    team = make_team(int(version))
    model = Model(name="mock", base_url=url, price=PRICE)
    async with Runner(STORE, model=model) as runner:
        deployed = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, deployed.set_result, None)
        print("ready", flush=True)
        workers = asyncio.gather(*(work(runner, team, orders) for _ in range(AT_ONCE)))
        await asyncio.wait([workers, deployed], return_when=asyncio.FIRST_COMPLETED)
        for _ in orders:  # No more are begun while the runner closes.
            pass
    await workers


if __name__ == "__main__":
    # Importing this early makes the kills land in the runs, and not in the import.
    import aiohttp  # noqa: F401

    asyncio.run(main(*sys.argv[1:]))
