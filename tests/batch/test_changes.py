"""What an edit or a removal does to the rows that have already run."""

import asyncio
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, StoreError, batch, run, tool
from coterie._operations.removal import remove_runs
from coterie._store import open_store
from tests.batch.shouting import agent, rows, write_table
from tests.support.model_server import Raw, Say, prompt


def send(to: str, subject: str) -> str:
    """Send a mail."""
    with Path("mails").open("a", encoding="utf-8") as file:
        file.write(f"{to}\n")
    return "Sent."


def mails():
    return sorted(Path("mails").read_text(encoding="utf-8").split())


def call_send_once(body):
    if body["messages"][-1]["role"] == "tool":
        return "Done."
    return Say(calls=[("send", {"to": prompt(body), "subject": body["messages"][0]["content"]})])


@pytest.fixture
def mail(server):
    """A function that runs a batch whose agent sends a mail for each row, with its instructions in it."""
    server.says(call_send_once)

    async def run_batch(instructions, names="ab", tools=(send,), **options):
        options = {"task": "text", "model": server.model(), "concurrency": 1} | options
        return await batch(
            Agent("mailer", instructions, tools=tools), write_table("in.csv", *names), **options
        )

    return run_batch


async def remove(*ids):
    async with open_store(None) as store:
        await remove_runs(store, ids)


async def test_an_edit_that_would_send_mails_again_stops_before_any_call(mail, server):
    await mail("Old.", "abcde")
    with pytest.raises(ConfigError, match=r"(?s)5 rows \(3, 4, 5, \.\.\.\).* send .*--rerun.*--keep"):
        await mail("New.", "zabcde")
    assert (len(server.requests), mails()) == (10, [*"abcde"])

    kept = await mail("New.", "zabcde", keep=True)
    assert (kept.reused, mails()) == (5, [*"abcdez"])
    assert (await mail("New.", "zabcde", rerun=True)).changed == 5
    await mail("New.", "zabcde")
    assert mails() == [*"aabbccddeez"]


async def test_an_unfinished_row_that_has_sent_its_mail_is_not_run_again_unasked(mail, server):
    await mail("Old.", budget="1 call")
    with pytest.raises(ConfigError, match="Row 2 would be run again"):
        await mail("New.", budget="9 calls")
    assert len(server.requests) == 1

    held, other = (await mail("New.", budget="9 calls", keep=True)).rows
    assert (held.status, other.status, mails()) == ("failed", "done", ["a", "b"])
    assert "only with --rerun" in held.error
    assert [row.status for row in (await mail("Old.", keep=True)).rows] == ["done", "done"]
    assert mails() == ["a", "b"]


async def test_leave_to_rerun_one_edit_does_not_cover_the_next(mail, server):
    await mail("Old.", "a")
    server.says("There is no need for a mail.")
    await mail("New.", "a", rerun=True)
    server.says(call_send_once)
    with pytest.raises(ConfigError, match="--rerun"):
        await mail("Newer.", "a")
    assert mails() == ["a"]


@pytest.mark.parametrize("change", [{"values": {"tone": "dry"}}, {"task": " {text}"}])
async def test_other_values_or_another_template_send_no_mail_again_unasked(mail, change):
    await mail("Old.")
    with pytest.raises(ConfigError, match="task, its file or the values have changed"):
        await mail("Old.", **change)
    assert [row.output for row in (await mail("Old.", keep=True, **change)).rows] == ["Done."] * 2
    assert mails() == ["a", "b"]
    await mail("Old.", rerun=True, **change)
    assert mails() == [*"aabb"]


async def test_rows_whose_tools_are_idempotent_are_run_again_unasked(mail):
    tools = [tool(send, idempotent=True)]
    await mail("Old.", tools=tools)
    assert (await mail("New.", tools=tools)).changed == 2


async def test_a_run_that_a_newer_one_has_replaced_cannot_be_resumed(mail, server):
    server.says("")  # The answer is asked for again, and that is what the cap stops.
    [old] = (await mail("Old.", "a", budget="1 call")).rows
    server.says(call_send_once)
    await mail("New.", "a", budget="9 calls")
    with pytest.raises(ConfigError, match=f"has been replaced by {old.id}.v2"):
        await run(Agent("mailer", "Old.", tools=[send]), "a", id=old.id)
    assert mails() == ["a"]


async def test_keep_and_rerun_exclude_each_other(mail):
    with pytest.raises(ConfigError, match="Choose one"):
        await mail("Old.", keep=True, rerun=True)


async def test_removing_a_rows_run_does_not_make_its_mail_go_again(mail, server):
    await remove((await mail("Old.")).rows[0].id)
    with pytest.raises(ConfigError, match=r"(?s)Row 2 would be run again.*has been removed"):
        await mail("Old.")
    assert [row.status for row in (await mail("Old.", keep=True)).rows] == ["failed", "done"]
    assert (len(server.requests), mails()) == (4, ["a", "b"])
    await mail("Old.", rerun=True)
    assert (await mail("Old.")).reused == 2
    assert mails() == [*"aab"]


async def test_a_removed_row_without_a_side_effect_is_simply_run_again(server):
    server.says(lambda body: "Hm.")
    for calls in (1, 2):
        done = await batch(agent, rows("a"), task="text", model=server.model())
        assert len(server.requests) == calls
        await remove(done.rows[0].id)


async def test_a_row_with_a_side_effect_cannot_be_removed_under_a_running_batch(mail, server):
    first = await mail("Old.", "a")
    has_begun = asyncio.Event()
    loop = asyncio.get_running_loop()

    async def hang(body):
        loop.call_soon_threadsafe(has_begun.set)
        await asyncio.Future()

    server.says(hang)
    running = asyncio.create_task(mail("Old.", "ba"))
    await has_begun.wait()
    with pytest.raises(StoreError, match="is being run right now"):
        await remove(first.rows[0].id)
    running.cancel()
    await asyncio.wait([running])


PRICES = """
from pathlib import Path
from coterie import tool

TAX = 1

def rounded(price):
    return round(price)

@tool(idempotent=IDEMPOTENT)
def team(text):
    return text + str(rounded(float(Path("price.txt").read_text()) + TAX))
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "output"),
    [
        ("team.py", "text + str", "text * 2 + str", "aa11"),
        ("team.py", "round(price)", "round(price) * 2", "a22"),
        ("team.py", "TAX = 1", "TAX = 25", "a35"),
        ("price.txt", "10", "700", "a701"),
    ],
    ids=["body", "helper", "constant", "file"],
)
@pytest.mark.parametrize("is_idempotent", [True, False])
def test_a_repeated_batch_notices_an_edit_to_what_a_step_uses(coterie, is_idempotent, file, old, new, output):
    Path("team.py").write_text(PRICES.replace("IDEMPOTENT", str(is_idempotent)), encoding="utf-8")
    Path("price.txt").write_text("10", encoding="utf-8")
    command = ["batch", "team.py:team", write_table("in.csv", "a"), "--task", "text", "--out", "o.csv"]
    assert coterie(*command).returncode == 0
    Path(file).write_text(Path(file).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    if not is_idempotent:
        refused = coterie(*command)
        assert refused.returncode == 2
        assert "--rerun" in refused.stderr
        assert "rerun it" not in refused.stderr
        command.append("--rerun")
    assert coterie(*command).returncode == 0
    assert f'"{output}","done"' in Path("o.csv").read_text(encoding="utf-8")


def count_row(text: str) -> str:
    path = Path("count.txt")
    path.write_text(str(int(path.read_text(encoding="utf-8")) + 1), encoding="utf-8")
    return text


SEEN = []


def collect_row(text: str) -> str:
    SEEN.append(text)
    return text


@pytest.mark.parametrize("step", [count_row, collect_row])
async def test_what_the_rows_own_steps_wrote_is_no_change(step):
    Path("count.txt").write_text("0", encoding="utf-8")
    await batch(step, rows(*"abc"), task="text", concurrency=1)
    assert (await batch(step, rows(*"abc"), task="text")).reused == 3


async def test_a_row_that_was_rerun_by_hand_is_not_run_again_by_its_batch(mail, server):
    server.says(Raw("No key.", 401))
    [row] = (await mail("Hello.", "a")).rows
    server.says(call_send_once)
    await run(Agent("mailer", "Hi.", tools=[send]), "a", reuse=row.id, model=server.model())
    calls = len(server.requests)
    assert (await mail("Hi.", "a")).rows[0].status == "done"
    assert (mails(), len(server.requests)) == (["a"], calls)


async def test_a_new_column_in_the_task_does_not_hide_that_rows_have_acted(mail, server):
    await mail("Hello.")
    Path("in.csv").write_text("text,lang\na,fr\nb,de\n", encoding="utf-8")
    with pytest.raises(ConfigError, match="--rerun"):
        await batch(
            Agent("mailer", "Hello.", tools=[send]), "in.csv", task="{text} {lang}", model=server.model()
        )
    assert mails() == ["a", "b"]


async def test_a_row_that_is_kept_from_an_earlier_task_says_so(mail, server):
    await mail("Hello.")
    mailer = Agent("mailer", "Hello.", tools=[send])
    done = await batch(mailer, "in.csv", task="Now: {text}", model=server.model(), keep=True)
    assert ["earlier task" in warning.text for row in done.rows for warning in row.warnings] == [True, True]
