"""Kills a nested, concurrent team at random moments, and audits it. As a script, is that team."""

import asyncio
import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from coterie import Agent, ConfigError, Context, Model, Pipeline, Reflect, idempotency_key, run_sync, tool

TOPICS = [f"topic-{number}" for number in range(6)]


def effect(line):
    time.sleep(random.random() / 100)
    with Path("effects.log").open("a", encoding="utf-8") as log:
        log.write(f"{line}\n")
    time.sleep(random.random() / 100)


def send(topic: str) -> str:
    effect(f"send {topic}")
    return "sent"


@tool(idempotent=True)
def charge(topic: str) -> str:
    effect(f"charge {topic} {idempotency_key()}")
    return "charged"


desk = Pipeline(
    Agent("clerk", "clerk", prompt="{input}", tools=[send, charge], max_tokens=50),
    Reflect(
        Agent("writer", "writer", prompt="{input}", max_tokens=50),
        Agent("editor", "editor", prompt="{draft}", output=str, max_tokens=50),
        rounds=1,
        prompts={"revise": "{feedback}"},
    ),
)


async def office(ctx: Context, topics: list[str]) -> list[str]:
    queue, results = list(topics), []

    async def worker(ctx: Context, name: str) -> None:
        while queue:
            results.append(await ctx.run(desk, queue.pop()))

    await asyncio.gather(*(ctx.run(worker, name) for name in "abc"))
    return sorted(results)


def main(url, id, budget):
    print("ready", flush=True)
    model, answers = Model(name="mock", base_url=url), {}
    while True:
        done = run_sync(office, TOPICS, model=model, id=id, answers=answers, budget=budget, store="runs.db")
        if done.status != "waiting":
            return print(json.dumps({"status": done.status, "output": done.outputs.get("office")}))
        # As a person would: look whether the mail went out.
        sent = Path("effects.log").read_text(encoding="utf-8").splitlines()
        answers = {
            each.id: "done: sent" if f"send {each.show['topic']}" in sent else "yes"
            for each in done.questions
        }


def reply(body):
    from tests.support.model_server import Say

    who, said, delay = body["messages"][0]["content"], body["messages"][1]["content"], random.random() / 50
    if who == "clerk" and len(body["messages"]) == 2:
        return Say(calls=[("send", {"topic": said}), ("charge", {"topic": said})], delay=delay)
    return Say(f"{who}({said})", delay=delay)


def audit(folder, rng):
    """Run the team to its end, killing it again and again. Returns what happened."""
    from tests.support.journals import recorded, until
    from tests.support.model_server import Server

    (folder / "effects.log").touch()
    early = rng.randrange(10)
    counts, bought_again, on_record = Counter(), [], set()

    def replies():
        try:
            return recorded("r", store=folder / "runs.db")
        except ConfigError:  # it was killed before it had begun
            return []

    def serve(body):
        asked = body["messages"][0]["content"], body["messages"][1]["content"], len(body["messages"]) > 2
        if asked in on_record:
            bought_again.append(asked)
        return reply(body)

    with Server() as server:
        server.says(serve)
        command = [sys.executable, __file__, server.url, "r", "1000000 tokens"]
        while True:
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdout.readline() == "ready\n"
                if not counts["kills"]:  # so that even a fast machine is killed once
                    until(lambda: len(server.requests) >= early)
                patience = 60 if counts["kills"] > 8 else rng.uniform(0, 0.3 if counts["kills"] else 0.02)
                try:
                    assert process.wait(patience) == 0
                    result = json.loads(process.stdout.read())
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
            time.sleep(0.05)  # for requests that were on their way
            events = replies()
            counts["kills"] += not (
                events and events[-1].type == "run_ended" and events[-1].status != "waiting"
            )
            for event in events:
                if event.type == "reply":
                    messages = event.request.messages
                    on_record.add((event.request.system, messages[0].text, len(messages) > 1))
    assert bought_again == []
    lines = Counter((folder / "effects.log").read_text(encoding="utf-8").splitlines())
    assert all(times == 1 for line, times in lines.items() if line.startswith("send"))
    assert result["output"] == [f"writer(editor(writer(clerk({topic}))))" for topic in TOPICS]
    assert sorted(line.split()[1] for line in lines) == sorted(TOPICS * 2)  # so each charge kept one key
    counts["asked"] = sum(event.type == "question" for event in replies())
    return result["status"], counts


if __name__ == "__main__":
    import aiohttp  # noqa: F401  (so that the kills land in the run, and not in this import)

    main(*sys.argv[1:])
