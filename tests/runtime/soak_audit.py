"""Puts many runs through kills, outages, edits and deploys, and checks the promises at the model's server."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from coterie import Runner
from coterie._store import open_store
from coterie._types.record import RunRecord
from tests.runtime import soak_team
from tests.runtime.soak_team import (
    ACCOUNT,
    BEGUN_LOG,
    CALLS_NEEDED,
    MAILS_LOG,
    PRICE,
    STORE,
    cap_on_calls,
    cap_on_dollars,
)
from tests.support.model_server import Raw, Say, Server, text_in

# The account's cap is raised in this many steps, each time that runs have met it.
CAP_STEPS = 4
MAX_IDLE_LIVES = 20


def call_in(instructions, texts):
    """Return what tells one call from all others: its order, its agent, and its place in their exchange."""
    return re.search(r"order\d+", texts[0])[0], instructions.split()[0], len(texts) > 1


class Soak:
    """One audit, in the working folder. `counts` says what happened in it."""

    def __init__(self, orders, rng, longest_life):
        self.counts = Counter()
        self._unfinished = set(range(orders))
        self._rng = rng
        self._longest_life = longest_life
        self._account_cap = 0
        self._cap_step = orders * CALLS_NEEDED // CAP_STEPS
        self._outage = (0, 0)
        self._billed = Counter()
        self._dollars = Counter()
        self._recorded = set()
        self._answered_in_this_life = set()
        self._bought_again = []

    def run(self):
        Path(MAILS_LOG).touch()
        asyncio.run(self._raise_cap())
        idle_lives = 0
        with Server() as server:
            server.says(self._serve)
            while self._unfinished:
                before = len(self._unfinished)
                self._live(server)
                server.requests.clear()
                asyncio.run(self._check_runs())
                idle_lives = idle_lives + 1 if len(self._unfinished) == before else 0
                assert idle_lives < MAX_IDLE_LIVES, f"These never end: {sorted(self._unfinished)[:9]}"
        assert self._bought_again == []
        assert max(Counter(Path(MAILS_LOG).read_text(encoding="utf-8").split()).values()) == 1
        self.counts["calls"] = self._billed.total()
        return self.counts

    def _serve(self, body):
        system, *messages = body["messages"]
        call = call_in(system["content"], [text_in(message) for message in messages])
        order, agent, is_follow_up = call
        if call in self._recorded or call in self._answered_in_this_life:
            self._bought_again.append(call)
        is_down = self._outage[0] < time.monotonic() < self._outage[1]
        if is_down and self._rng.random() < 0.7:
            self.counts["refused calls"] += 1
            return Raw('{"error": {"message": "Overloaded."}}', 503, {"Content-Type": "application/json"})

        usage = self._bill(order, body)
        delay = self._rng.random() / 50
        if is_down:
            self.counts["broken streams"] += 1
            return Say("Half of", ended=False, delay=delay)
        self._answered_in_this_life.add(call)
        if agent == "clerk" and not is_follow_up:
            return Say(calls=[("send", {"order": order})], usage=usage, delay=delay)
        heard = re.findall(r"\w+\.done", text_in(messages[0]))
        return Say(" ".join([order, *sorted(set(heard)), f"{agent}.done"]), usage=usage, delay=delay)

    def _bill(self, order, body):
        """Bill as much as a server may: a token for each byte of text, and the longest reply."""
        input_tokens = sum(len(text_in(message)) for message in body["messages"])
        output_tokens = body.get("max_tokens") or body["max_completion_tokens"]
        self._billed[order] += 1
        self._dollars[order] += (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1e6
        return {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}

    def _live(self, server):
        """Run one process, until it has no more to do or is killed or replaced."""
        rng = self._rng
        self.counts["edits"] += rng.random() < 0.5
        Path("orders.json").write_text(json.dumps(sorted(self._unfinished)), encoding="utf-8")
        Path(BEGUN_LOG).write_bytes(b"")
        command = [sys.executable, soak_team.__file__, server.url, str(self.counts["edits"]), "orders.json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            self._answered_in_this_life.clear()
            seconds = rng.uniform(0, self._longest_life)
            if rng.random() < 0.4:
                self.counts["outages"] += 1
                start = time.monotonic() + rng.uniform(0, seconds)
                self._outage = (start, start + rng.uniform(0, self._longest_life / 4))
            try:
                assert process.wait(seconds) == 0
            except subprocess.TimeoutExpired:
                if rng.random() < 0.7:
                    self.counts["kills"] += 1
                    process.kill()
                else:
                    self.counts["deploys"] += 1
                    process.terminate()
                    assert process.wait(120) in (0, -15)  # It may just have been ending by itself.
        time.sleep(0.1)  # Requests that were on their way arrive in this time.

    async def _check_runs(self):
        """Check each run that the last process touched."""
        in_account = [
            calls for id, calls in self._billed.items() if not cap_on_dollars(int(id[len("order") :]))
        ]
        assert sum(in_account) <= self._account_cap
        mails = set(Path(MAILS_LOG).read_text(encoding="utf-8").split())
        has_met_cap = False
        async with open_store(STORE) as store:
            for order in map(int, Path(BEGUN_LOG).read_text(encoding="utf-8").split()):
                id = f"order{order}"
                dollars = cap_on_dollars(order)
                assert self._billed[id] <= cap_on_calls(order)
                assert dollars is None or self._dollars[id] <= dollars
                events = await store.read(id)
                if not events:
                    continue
                record = RunRecord(events)
                self._note_replies(events)
                if record.status == "done":
                    assert record.output == f"{id} clerk.done legal.done style.done writer.done"
                    assert id in mails
                elif record.status != "out_of_budget":
                    continue
                elif dollars is None and record.usage.calls < cap_on_calls(order):
                    has_met_cap = True
                    continue
                self._unfinished.remove(order)
                self.counts[record.status] += 1
                self.counts["stopped by dollars"] += bool(dollars) and record.status != "done"
                self.counts["questions"] += len(record.asked)
        if has_met_cap:
            await self._raise_cap()

    def _note_replies(self, events):
        for event in events:
            if event.type == "reply" and not event.error:
                texts = [message.text for message in event.request.messages]
                self._recorded.add(call_in(event.request.system, texts))

    async def _raise_cap(self):
        async with Runner(STORE) as runner:
            # A run that met the cap may have been passed over since then, and still say so.
            if self._account_cap and (await runner.spent(ACCOUNT)).calls < self._account_cap:
                return
            self._account_cap += self._cap_step
            self.counts["account caps"] += 1
            await runner.set_budget(ACCOUNT, f"{self._account_cap} calls")
