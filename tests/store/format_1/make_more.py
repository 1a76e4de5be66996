"""How `more.db`, `more.sql.gz` and `more.json` were made: `python -m tests.store.format_1.make_more`.

It only ever runs against the released commit, bc745a1, with that commit's `src` first on `PYTHONPATH`. What
it wrote stands for what users have stored, so it is never made again.
"""

import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from aiohttp import web

from coterie import run
from tests.cluster.servers import Postgres
from tests.support.model_server import Server

from .make import describe
from .more_teams import CHATS, MESSAGES, TASK, furnish, model, run_batch, run_comparison, teams

HERE = Path(__file__).parent


class Embeddings(Server):
    route = "/v1/embeddings"

    async def _handle(self, request):
        texts = (await request.json())["input"]
        return web.json_response({"data": [{"embedding": [1, len(text)]} for text in texts]})


async def record(store):
    for name, team in teams().items():
        done = await run(team, TASK, id=f"{name}-done", model=model(), store=store)
        while done.questions:
            answers = {each.id: "yes" for each in done.questions}
            done = await run(team, TASK, id=done.id, answers=answers, model=model(), store=store)
        await run(team, TASK, id=f"{name}-waiting", model=model(), store=store)
    for name, team in CHATS.items():
        for message in MESSAGES:
            await run(team, message, chat=name, model=model(), store=store)
    await run_batch("whole", "20 calls", model(), store)
    await run_batch("short", "7 calls", model(), store)
    comparisons = {}
    for score in ("judge", "exact", "number", "contains"):
        found = await run_comparison(score, model(), store)
        comparisons[score] = {arm.name: [arm.score, arm.tokens] for arm in found.arms}
    return {
        "folder": str(Path("handbook").resolve()),
        "comparisons": comparisons,
        "runs": await describe(store),
    }


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Postgres() as postgres,
        Embeddings() as server,
    ):
        os.environ.update(PATH=furnish(), OPENAI_BASE_URL=server.url)
        expected = asyncio.run(record("more.db"))
        assert asyncio.run(record(postgres.url)) == expected
        shutil.copyfile("more.db", HERE / "more.db")
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", postgres.url], text=True)
    statements = re.sub(r"(?m)^(\\(un)?restrict|-- Dumped) .*\n", "", dump)
    (HERE / "more.sql.gz").write_bytes(gzip.compress(statements.encode()))
    (HERE / "more.json").write_text(json.dumps(expected).replace("}, ", "},\n ") + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
