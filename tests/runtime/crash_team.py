"""The nested, concurrent team that `crash_audit` kills. Its tools log their side effects to a file.

As a script, it runs the team to its end, continuing from the store in the working folder.
"""

import asyncio
import json
import random
import sys
import time
from pathlib import Path

from coterie import Agent, Context, Model, Pipeline, Reflect, idempotency_key, run_sync, tool

TOPICS = [f"topic-{number}" for number in range(6)]


EFFECTS_LOG = "effects.log"


def log_effect(line):
    """Have a side effect, with time on both sides of it for a kill to land."""
    time.sleep(random.random() / 100)
    with Path(EFFECTS_LOG).open("a", encoding="utf-8") as log:
        log.write(f"{line}\n")
    time.sleep(random.random() / 100)


def send(topic: str) -> str:
    log_effect(f"send {topic}")
    return "sent"


@tool(idempotent=True)
def charge(topic: str) -> str:
    log_effect(f"charge {topic} {idempotency_key()}")
    return "charged"


handle_topic = Pipeline(
    Agent("clerk", "clerk", prompt="{input}", tools=[send, charge], max_tokens=50),
    Reflect(
        Agent("writer", "writer", prompt="{input}", max_tokens=50),
        Agent("editor", "editor", prompt="{draft}", output=str, max_tokens=50),
        rounds=1,
        prompts={"revise": "{feedback}"},
    ),
)


async def office(ctx: Context, topics: list[str]) -> list[str]:
    queue = list(topics)
    results = []

    async def worker(ctx: Context, name: str) -> None:
        while queue:
            results.append(await ctx.run(handle_topic, queue.pop()))

    await asyncio.gather(*(ctx.run(worker, name) for name in "abc"))
    return sorted(results)


def answer_from_the_log(question):
    """Answer as a person would when a result is lost: look whether the mail went out."""
    effects = Path(EFFECTS_LOG).read_text(encoding="utf-8").splitlines()
    if f"send {question.show['topic']}" in effects:
        return "done: sent"
    return "yes"


def main(url):
    print("ready", flush=True)
    model = Model(name="mock", base_url=url)
    answers = {}
    while True:
        result = run_sync(
            office, TOPICS, model=model, id="r", answers=answers, budget="1000000 tokens", store="runs.db"
        )
        if result.status != "waiting":
            break
        answers = {question.id: answer_from_the_log(question) for question in result.questions}
    print(json.dumps({"status": result.status, "output": result.outputs.get("office")}))


if __name__ == "__main__":
    # Importing this early makes the kills land in the run, and not in the import.
    import aiohttp  # noqa: F401

    main(sys.argv[1])
