"""A step is known by the code, values and files that it reaches, and by nothing else."""

import asyncio
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest

from coterie import Agent, Context, Diverged, Files, Pipeline, replay, run, tool
from coterie._store import open_store
from tests.support.model_server import Say

PRELUDE = """
import functools, glob, json, logging, os, random, re, sqlite3, tempfile, threading, time, uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from pydantic import BaseModel, field_validator
"""

# In each program, «a|b» is `a` for the first run and `b` afterwards. A second text is a module beside it.
CODE_EDITS = {
    "body": "def step(x): return x * «2|3»",
    "helper": "def twice(x): return x * «2|3»\ndef step(x): return [twice(each) for each in [x]]",
    "module": ("import {other}\ndef step(x): return {other}.twice(x)", "def twice(x): return x * «2|3»"),
    "late_from": (
        "def step(x):\n    from {other} import twice\n    return twice(x)",
        "def twice(x): return x * «2|3»",
    ),
    "late_alias": (
        "def step(x):\n    import {other} as other\n    return other.twice(x)",
        "def twice(x): return x * «2|3»",
    ),
    "moved": (
        "«def rate(): return 2|from {other} import rate»\ndef step(x): return rate()",
        "def rate(): return 3",
    ),
    "method": "class Shop:\n    def price(self): return «2|3»\ndef step(x): return Shop().price()",
    "constructor": "class Shop:\n    def __init__(self): self.n = «2|3»\ndef step(x): return Shop().n",
    "base": """
        class Base:
            def price(self, x): return «2|3»
        class Shop(Base):
            def price(self, x): return super().price(x)
        step = Shop().price""",
    "override": """
        class Base:
            def price(self): return 2
        class Shop(Base):
            def «other|price»(self): return 3
        shop = Shop()
        def step(x): return shop.price()""",
    "property": """
        class Shop:
            @property
            def rate(self): return «2|3»
            def __call__(self, x): return self.rate
        step = Shop()""",
    "decorator": """
        def scaled(function):
            @functools.wraps(function)
            def wrapper(x): return function(x) * «2|3»
            return wrapper
        @scaled
        def step(x): return x""",
    "cached": "@functools.cache\ndef rate(): return «2|3»\ndef step(x): return rate()",
    "table": "RULES = {'a': lambda: 1, 'b': lambda: «2|3»}\ndef step(x): return RULES['b']()",
    "library": "from math import «floor|ceil» as whole\ndef step(x): return whole(1.5)",
    "field": "@dataclass\nclass Order:\n    count: int = «2|3»\ndef step(x): return Order().count",
    "validator": """
        class Order(BaseModel):
            count: int
            @field_validator("count")
            @classmethod
            def scale(cls, count): return count * «2|3»
        def step(x): return Order(count=1).count""",
}
VALUE_EDITS = {
    "constant": "RATE = «2|3»\ndef step(x): return RATE",
    "answer_key": "ANSWER_KEY = '«old|newer»'\ndef step(x): return ANSWER_KEY",
    "dated": "DAYS = «30|14»\nTEXT = f'{datetime.now()}: {DAYS}'\ndef step(x): return len(TEXT[:4])",
    "joined_set": "W = {'a', '«c|d»'}\nBAD = re.compile('|'.join(W))\ndef step(x): return BAD.groups",
    "tokens": "MAX_TOKENS = «2|3»\ndef step(x): return MAX_TOKENS",
    "nested": "PRICES = {'tea': [{1, «2|3»}]}\ndef step(x): return len(PRICES['tea'])",
    "huge": "TABLE = {n: n for n in range(50_000)} | {31_234: «2|3»}\ndef step(x): return TABLE[1]",
    "late_value": ("def step(x):\n    import {other}\n    return {other}.RATE", "RATE = «2|3»"),
    "moved_value": (
        "«RATE = 2\ndef rate(): return RATE|from {other} import rate»\ndef step(x): return rate()",
        "RATE = 3\ndef rate(): return RATE",
    ),
    "attribute": """
        class Shop:
            def __init__(self, rate):
                self.rate = rate
                self.calls = 0
            def price(self, x):
                self.calls += 1
                return self.rate
        step = Shop(«2|3»).price""",
    "class_attribute": "class Shop:\n    RATE = «2|3»\nshop = Shop()\ndef step(x): return shop.RATE",
    "settings": """
        class Settings(BaseModel):
            rate: int
        SETTINGS = Settings(rate=«2|3»)
        def step(x): return SETTINGS.model_dump()""",
    "default": "RATE = «2|3»\ndef step(x, rate=RATE): return rate",
    "partial": "def price(x, rates): return rates\nstep = functools.partial(price, rates=[«2|3»])",
    "closure": "def make(rates): return lambda x: rates[0]\nstep = make([«2|3»])",
    "pattern": "WORD = re.compile('«a|b»')\ndef step(x): return bool(WORD.match(x))",
    "environment": "os.environ['SHOP_REGION'] = '«eu|us»'\ndef step(x): return os.getenv('SHOP_REGION')",
    "beside_a_clock": "STATE = {'at': time.time(), 'rate': «2|3»}\ndef step(x): return STATE['rate']",
    "password_rule": "MIN_PASSWORD_LENGTH = «8|9»\ndef step(x): return MIN_PASSWORD_LENGTH",
    "cookie_price": "PRICES = {'cookie': «2|3», 'key': 1}\ndef step(x): return PRICES['cookie']",
    "own_stock": "STOCK = {'tea': «2|3»}\ndef step(x): STOCK['tea'] -= 1",
}
NO_EDITS = {
    "set_order": """
        WORDS = {'alpha', 'beta', 'gamma', 'delta', 'epsilon'}
        BAD = re.compile('|'.join(map(re.escape, WORDS)))
        LISTED = list(WORDS)
        LENGTHS = {word: len(word) for word in WORDS}
        def step(x): return [BAD.sub('', str(x)), len(LISTED), len(LENGTHS)]
    """,
    "layout": '''
        «|# A comment.»
        def twice(x):
            «|"""Double it."""»
            return «x*2|(x *\n            2)»
        def step(x): return twice(x)  «|# So.»''',
    "unused": "OTHER = «2|3»\ndef other(): return «2|3»\ndef step(x): return x",
    "unused_member": """
        class Shop:
            def __init__(self):
                self.rate = 1
                self.other = «2|3»
            def unused(self): return «2|3»
            def price(self, x): return self.rate
        step = Shop().price""",
    "flags": "from coterie import tool\n@tool(timeout=«20|30»)\ndef step(x): return x",
    "own_writes": """
        SEEN, CACHE, COUNT, CLIENT = [], {}, 0, None
        class Client:
            def get(self): return 1
        def step(x):
            global COUNT, CLIENT
            COUNT += 1
            CLIENT = CLIENT or Client()
            SEEN.append(x)
            return CACHE.setdefault(x, len(SEEN)) + CLIENT.get()""",
    "class_counter": """
        class Shop:
            calls = 0
            def count(self, x): self.calls += 1
        step = Shop().count""",
    "large_table": """
        ORDERS = {n: {"refunds": 0, "lines": [1, 2, 3]} for n in range(500)}
        def refund(order): order["refunds"] += 1
        def step(x): refund(ORDERS.get(7))""",
    "late_counter": (
        "def step(x):\n    import {other}\n    return {other}.count()",
        "N = 0\ndef count():\n    global N\n    N += 1\n    return N",
    ),
    "resources": """
        LOCK, LOG, DB = threading.Lock(), logging.getLogger(__name__), sqlite3.connect(":memory:")
        def step(x):
            with LOCK: LOG.debug("%s", DB)""",
    "per_process": """
        STARTED, ID, FOLDER = time.time(), uuid.uuid4().hex, Path(tempfile.mkdtemp(dir="."))
        NAME = f"log-{ID}"
        @dataclass
        class Job:
            session: str
            at: datetime = field(default_factory=datetime.now)
        class Client:
            def __init__(self, session):
                self.session = session
                self.pid = os.getpid()
        JOB, CLIENT = Job(session=str(uuid.uuid4())), Client(uuid.uuid4())
        def work(x, trace): return len(str([STARTED, NAME, FOLDER, JOB, CLIENT, trace]))
        step = functools.partial(work, trace=random.random())""",
    "secrets": """
        os.environ["SHOP_TOKEN"] = API_KEY = "«old|new»"
        HEADERS = {"Authorization": "«old|new»"}
        URL = "postgres://ada:«old|new»@db/shop"
        SIGNED = f"user {API_KEY}"
        def step(x): return bool([API_KEY, HEADERS, URL, SIGNED, os.environ["SHOP_TOKEN"]])""",
    "sets": "WORDS = {'a', 'b', 'c', 'd'}\ndef step(x): return x in WORDS or x in {'e', 'f', 'g'}",
    "beside_the_code": """
        DATA = Path(__file__).parent / "same.txt"
        def step(x): return DATA.read_text()""",
    "own_files": """
        def step(x):
            count = len(os.listdir("outbox"))
            Path(f"outbox/{count}").write_text(x)
            with open("sent.log", "a") as log: log.write(x)
            with closing(sqlite3.connect("sent.db")) as db, db:
                db.execute("create table if not exists sent (x)")
                db.execute("insert into sent values (1)")
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "a").write_text(x)
                Path(folder, "a").read_text()
            return Path("sent.log").read_text()""",
    "other_files": "def step(x): return glob.glob('docs/*.pdf'), list(Path('docs').rglob('*.pdf'))",
}
FILE_EDITS = {
    "open": "def step(x):\n    with open('edited.txt') as file: return file.read()",
    "pathlib": "def step(x): return (Path(__file__).parent / 'edited.txt').read_bytes()",
    "library_reader": "import fileinput\ndef step(x): return list(fileinput.FileInput('edited.txt'))",
    "missing": "def step(x):\n    try: return Path('added.txt').read_text()\n    except OSError: return ''",
    "exists": "def step(x): return Path('added' + '.txt').exists()",
    "os_exists": "from os.path import isfile\ndef step(x): return isfile('added.txt')",
    "removed": "def step(x): return Path('removed.txt').read_text()",
    "listing": "def step(x): return os.listdir('docs')",
    "glob": "def step(x): return [str(path) for path in Path('docs').glob('*.md')]",
    "database": """
        def step(x):
            with closing(sqlite3.connect("shop.db")) as db:
                return db.execute("select * from t").fetchall()""",
    "connection": """
        DB = sqlite3.connect("shop.db", check_same_thread=False)
        def step(x): return DB.execute("select * from t").fetchall()""",
    "pool": """
        def load(name): return Path(name).read_text()
        def step(x):
            with ThreadPoolExecutor() as pool: return list(pool.map(load, ["edited.txt"]))""",
    "through_cache": """
        @functools.cache
        def load(): return Path("edited.txt").read_text()
        def step(x): return load()""",
    "through_dict": """
        CACHE = {}
        def step(x):
            if not CACHE: CACHE["text"] = Path("edited.txt").read_text()
            return CACHE["text"]""",
    "own_ledger": "def step(x): Path('ledger.txt').write_text(Path('ledger.txt').read_text() + x)",
}
PROGRAMS = CODE_EDITS | VALUE_EDITS | NO_EDITS | FILE_EDITS

# Each step's second run is the one checked, so that caches are warm and counters are raised.
DRIVER = """
import asyncio, importlib, json, sys
from coterie import Diverged, replay, run

async def main(stage, names):
    found = {}
    for name in names:
        step = importlib.import_module(f"case_{name}").step
        if stage == "run":
            await run(step, "x", store="runs.db")
            await run(step, "x", id=name, store="runs.db")
        try:
            await replay(step, name, store="runs.db")
            found[name] = None
        except Diverged as error:
            found[name] = str(error)
    print(json.dumps(found))

asyncio.run(main(sys.argv[1], sys.argv[2:]))
"""


def write_programs(folder, version):
    for name, program in PROGRAMS.items():
        texts = [program] if isinstance(program, str) else program
        for prefix, text in zip(["case", "other"], texts, strict=False):
            text = re.sub(r"«(.*?)\|(.*?)»", lambda match: match[version], text, flags=re.DOTALL)
            text = dedent(text).replace("{other}", f"other_{name}")
            (folder / f"{prefix}_{name}.py").write_text(PRELUDE + text, encoding="utf-8")


def drive(folder, stage, seed):
    environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "driver.py", stage, *PROGRAMS]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def execute(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(statement)


def write(path, text):
    Path(path).write_text(text, encoding="utf-8")


@pytest.fixture(scope="module")
def replays(tmp_path_factory):
    """What a replay says in the process that ran each program, and in another after the edits and a move."""
    first = tmp_path_factory.mktemp("first")
    for name in ("docs", "outbox"):
        (first / name).mkdir()
    for name in ("same.txt", "edited.txt", "removed.txt", "ledger.txt", "docs/a.md"):
        write(first / name, "old")
    write(first / "driver.py", DRIVER)
    execute(first / "shop.db", "create table t (n)")
    write_programs(first, 1)
    before = drive(first, "run", "1")

    second = shutil.copytree(first, tmp_path_factory.mktemp("second") / "moved")
    shutil.rmtree(first)
    for name in ("edited.txt", "added.txt", "ledger.txt", "docs/b.md"):
        write(second / name, "new")
    (second / "removed.txt").unlink()
    execute(second / "shop.db", "insert into t values (1)")
    write_programs(second, 2)
    return before, drive(second, "replay", "2")


def test_nothing_has_changed_straight_after_a_run(replays):
    assert {name: text for name, text in replays[0].items() if text} == {}


@pytest.mark.parametrize("name", CODE_EDITS)
def test_an_edit_to_code_that_a_step_reaches_is_named(name, replays):
    assert "the code of" in str(replays[1][name])


@pytest.mark.parametrize("name", VALUE_EDITS)
def test_an_edit_to_a_value_that_a_step_reaches_is_named(name, replays):
    assert ("variable SHOP_REGION" if name == "environment" else "the value of") in str(replays[1][name])
    assert "the code of" not in replays[1][name]


@pytest.mark.parametrize("name", FILE_EDITS)
def test_an_edit_to_a_file_that_a_step_read_is_named(name, replays):
    assert ("folder docs" if name in ("listing", "glob") else "the file ") in str(replays[1][name])


@pytest.mark.parametrize("name", NO_EDITS)
def test_what_cannot_decide_a_result_is_no_change(name, replays):
    assert replays[1][name] is None


async def test_a_tool_is_asked_about_when_its_data_changes_and_not_when_it_writes(server):
    prices = {"tea": 2}
    charged = []

    def charge(item: str):
        charged.append(prices[item])
        return len(charged)

    def reply(body):
        return "Done." if body["messages"][-1]["role"] == "tool" else Say(calls=[("charge", {"item": "tea"})])

    agent = Agent("clerk", tools=[charge])
    first = await run(agent, "x", model=server.says(reply).model())
    assert (await run(agent, "x", reuse=first.id)).status == "done"
    prices["tea"] = 3
    waiting = await run(agent, "x", reuse=first.id)
    assert "prices has changed" in waiting.questions[0].text
    assert charged == [2]
    assert len(server.requests) == 2


async def test_what_steps_beside_each_other_write_is_no_change():
    totals = {"all": 0}

    @tool
    async def add(number):
        totals["all"] += number
        with Path("ledger").open("a+", encoding="utf-8") as ledger:
            await asyncio.sleep(0)
            ledger.write(str(totals["all"]))

    async def team(ctx: Context, size):
        await ctx.map(add, range(size))

    first = await run(team, 5)
    wider = await run(team, 8, reuse=first.id)
    assert (wider.status, len(wider.reused)) == ("done", 5)
    assert len((await run(team, 5, reuse=first.id)).reused) == 5
    assert totals["all"] == sum(range(8))


async def test_a_step_runs_again_when_an_edited_step_rewrites_its_input():
    def team_writing(text):
        async def team(ctx: Context, task):
            await ctx.step(write, "draft.txt", text)
            return await ctx.step(lambda: Path("draft.txt").read_text(encoding="utf-8"))

        return team

    first = await run(team_writing("old"), "x")
    assert len((await run(team_writing("old"), "x", reuse=first.id)).reused) == 2
    assert (await run(team_writing("new"), "x", reuse=first.id)).output == "new"


async def test_a_tool_whose_input_was_rewritten_is_still_asked_about_after_a_pause():
    @tool
    def send():
        return Path("draft.txt").read_text(encoding="utf-8")

    def team_writing(text):
        async def team(ctx: Context, task):
            await ctx.step(write, "draft.txt", text)
            return await ctx.step(send)

        return team

    first = await run(team_writing("old"), "x")
    waiting = await run(team_writing("new"), "x", reuse=first.id)
    done = await run(team_writing("new"), "x", id=waiting.id, answers={waiting.questions[0].id: "yes"})
    assert done.output == "new"


async def test_a_variable_of_team_code_counts_even_if_it_is_called_token():
    async def team(ctx: Context, token):
        return await ctx.step(lambda: token)

    first = await run(team, "old")
    assert (await run(team, "new", reuse=first.id)).output == "new"


async def test_a_step_runs_again_for_the_twin_of_its_argument():
    from tests.team.test_same_values import Approve, Reject

    def team_deciding(decision):
        async def team(ctx: Context, task):
            return await ctx.step(lambda given: type(given).__name__, decision(reason="x"))

        return team

    first = await run(team_deciding(Approve), "x")
    assert (await run(team_deciding(Reject), "x", reuse=first.id)).output == "Reject"


@pytest.mark.parametrize(
    ("edit", "repeated"),
    [
        (lambda: write("docs/other.md", "Jam."), []),
        (lambda: write("docs/leave.md", "Leave is 30 days."), ["read_file", "search_files"]),
        (lambda: write("docs/new.md", "Jam."), ["list_files"]),
        (lambda: Path("docs/other.md").unlink(), ["list_files"]),
    ],
)
async def test_a_rerun_reads_again_only_the_documents_that_changed(edit, repeated):
    Path("docs").mkdir()
    write("docs/leave.md", "Leave is 25 days.")
    write("docs/other.md", "Tea.")
    files = Files("docs")

    async def team(ctx: Context, task):
        await ctx.step(files.list)
        await ctx.step(files.read, "leave.md")
        await ctx.step(files.search, "leave")

    first = await run(team, "x")
    edit()
    second = await run(team, "x", reuse=first.id)
    names = ["list_files", "read_file", "search_files"]
    assert [name for name in names if f"team/{name}#1" not in second.reused] == repeated
    if repeated:
        with pytest.raises(Diverged, match="documents in the folder docs"):
            await replay(team, first.id)


async def test_the_record_of_a_step_says_nothing_of_its_secrets():
    def step_with(password):
        write("token.txt", password)
        settings = {"pin": password, "url": f"https://ada:{password}@shop"}
        return lambda task: bool([password, settings, Path("token.txt").read_text(encoding="utf-8")])

    records = []
    for password in ("1234", "9999"):
        done = await run(step_with(password), "x")
        async with open_store(None) as store:
            [ended] = [event for event in await store.read(done.id) if event.type == "step_ended"]
        records.append((ended.source, ended.depends_on | {"began": 0}))
    assert records[0] == records[1]


async def test_an_object_that_raises_when_it_is_looked_at_does_not_stop_a_step():
    class Touchy(dict):
        def items(self):
            raise RuntimeError

        def __getattr__(self, name):
            raise RuntimeError

    touchy = Touchy()
    first = await run(lambda task: len(touchy), "x")
    assert first.output == 0


def download(name):
    Path("page.txt").write_text(f"page of {name}", encoding="utf-8")
    return "page.txt"


def parse(path):
    return Path(path).read_text(encoding="utf-8")


def refund(name):
    execute("shop.db", f"INSERT INTO refunds VALUES ('{name}')")
    return name


def refunds():
    with closing(sqlite3.connect("shop.db")) as database:
        return [name for (name,) in database.execute("SELECT name FROM refunds")]


async def test_what_a_later_run_of_the_team_wrote_is_no_change():
    execute("shop.db", "CREATE TABLE refunds (name)")
    team = Pipeline(refund, download, parse)
    for name in ("ada", "ben"):
        await run(team, name, id=name)
    assert (await replay(team, "ada")).output == "page of ada"
    assert (await run(team, "ada", reuse="ada")).output == "page of ada"
    assert refunds() == ["ada", "ben"]


async def test_a_plain_step_is_asked_about_when_a_database_that_it_wrote_to_has_changed():
    execute("shop.db", "CREATE TABLE refunds (name)")
    await run(refund, "ada", id="ada")
    refund("by hand")
    waiting = await run(refund, "ada", reuse="ada")
    assert [question.kind for question in waiting.questions] == ["repeat"]
    assert refunds() == ["ada", "by hand"]


async def test_data_that_was_loaded_through_the_current_folder_is_compared():
    write(
        "rates.py",
        "from pathlib import Path\nRATE = (Path.cwd() / 'rate').read_text()\ndef step(x): return RATE",
    )
    outputs = []
    for rate, options in (("2", {"id": "r"}), ("3", {"reuse": "r"})):
        write("rate", rate)
        outputs.append((await run(runpy.run_path("rates.py")["step"], "x", **options)).output)
    assert outputs == ["2", "3"]


@pytest.mark.parametrize("function", [str.upper, len, json.dumps])
async def test_a_step_with_none_of_the_users_code_is_replayed_and_reused(function):
    first = await run(function, "x", id="r")
    assert (await replay(function, "r")).output == first.output
    assert len((await run(function, "x", reuse="r")).reused) == 1


async def test_a_step_with_none_of_the_users_code_is_known_by_the_files_that_it_reads():
    async def team(ctx: Context, name):
        return await ctx.step(Path(name).read_text)

    write("rate", "2")
    await run(team, "rate", id="r")
    write("rate", "30")
    assert (await run(team, "rate", reuse="r")).output == "30"
