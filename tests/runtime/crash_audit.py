"""Kills a team's process at random moments, and checks that the run still ends right and repeats nothing."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from typing import NamedTuple

from coterie import ConfigError
from tests.runtime import crash_team
from tests.runtime.crash_team import EFFECTS_LOG, TOPICS
from tests.support.journals import recorded, until
from tests.support.model_server import Say, Server

MAX_KILLS = 9


class Audit(NamedTuple):
    status: str
    kills: int
    questions: int
    """How many lost results a person was asked about."""


class Call(NamedTuple):
    """What tells one of the team's model calls from the others."""

    agent: str
    prompt: str
    is_follow_up: bool


def audit(folder, rng) -> Audit:
    """Run the team to its end in `folder`, killing it again and again."""
    (folder / EFFECTS_LOG).touch()
    requests_before_first_kill = rng.randrange(10)
    recorded_calls = set()
    bought_again = []
    kills = 0

    def serve(body):
        system, first, *later = body["messages"]
        call = Call(system["content"], first["content"], is_follow_up=bool(later))
        if call in recorded_calls:
            bought_again.append(call)
        return reply_to(call)

    with Server() as server:
        server.says(serve)
        command = [sys.executable, crash_team.__file__, server.url]
        while True:
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdout.readline() == "ready\n"
                if kills == 0:
                    until(lambda: len(server.requests) >= requests_before_first_kill)
                try:
                    assert process.wait(seconds_to_live(kills, rng)) == 0
                    result = json.loads(process.stdout.read())
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
            time.sleep(0.05)  # Requests that were on their way arrive in this time.
            events = stored_events(folder)
            if not has_finished(events):
                kills += 1
            recorded_calls.update(call_of(event) for event in events if event.type == "reply")

    assert bought_again == []
    assert result["output"] == [f"writer(editor(writer(clerk({topic}))))" for topic in TOPICS]
    check_side_effects(folder)
    questions = [event for event in stored_events(folder) if event.type == "question"]
    return Audit(result["status"], kills, len(questions))


def seconds_to_live(kills, rng):
    if kills == 0:
        return rng.uniform(0, 0.02)  # The first life is so short that even a fast machine is killed once.
    if kills < MAX_KILLS:
        return rng.uniform(0, 0.3)
    return 60


def reply_to(call):
    delay = random.random() / 50
    if call.agent == "clerk" and not call.is_follow_up:
        arguments = {"topic": call.prompt}
        return Say(calls=[("send", arguments), ("charge", arguments)], delay=delay)
    return Say(f"{call.agent}({call.prompt})", delay=delay)


def call_of(event):
    first, *later = event.request.messages
    return Call(event.request.system, first.text, is_follow_up=bool(later))


def stored_events(folder):
    try:
        return recorded("r", store=folder / "runs.db")
    except ConfigError:  # The process was killed before its run had begun.
        return []


def has_finished(events):
    return bool(events) and events[-1].type == "run_ended" and events[-1].status != "waiting"


def check_side_effects(folder):
    """Assert that each mail was sent once, and that each charge kept one idempotency key."""
    effects = Counter((folder / EFFECTS_LOG).read_text(encoding="utf-8").splitlines())
    assert all(times == 1 for line, times in effects.items() if line.startswith("send"))
    # A charge with a second key would be a third distinct line for its topic.
    topics = [line.split()[1] for line in effects]
    assert sorted(topics) == sorted(TOPICS * 2)
