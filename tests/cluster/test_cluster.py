import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.cluster.fault_injection import batch_command, ordeal, results, write_team
from tests.cluster.servers import PASSWORD, free_port, program
from tests.providers.weather import Narrow
from tests.support.journals import recorded, until
from tests.support.model_server import Raw, Say, prompt
from tests.support.web import listening  # noqa: F401

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


@pytest.fixture
def team(server, request):
    """Named after its test, since Temporal remembers the workers of a queue."""
    server.says(lambda body: prompt(body) + "+")
    write_team(name := request.node.name[5:30])
    return f"{name}.yaml"


def state(postgres, id):
    return postgres.sql(f"SELECT status FROM coterie.runs WHERE id = '{id}'")[0][0]


def test_a_run_gives_the_same_output_and_only_its_id_passes_through_temporal(
    team, workers, servers, coterie, server
):
    workers.start(team)
    there, here = (coterie("run", team, "Secret", "--json", *options) for options in (workers.options, []))
    assert json.loads(there.stdout) | {"id": ""} == json.loads(here.stdout) | {"id": ""}
    assert (server.headers[0]["Authorization"], "Secret++\n" in there.stderr) == ("Bearer 0", True)
    started = recorded(json.loads(there.stdout)["id"], store=servers[0].url)[0]
    show = (
        "workflow",
        "show",
        "-o",
        "json",
        "--address",
        servers[1].address,
        "-w",
        f"coterie.{team[:-5]}.{started.id}.{started.at}",
    )
    history = subprocess.run([program("temporal"), *show], capture_output=True, text=True, check=True).stdout
    assert ("coterie.segment" in history, "Secret" in history, "U2VjcmV0" in history) == (True, False, False)
    assert "died" not in coterie("show", "last", *workers.options[2:]).stdout


def test_a_failure_and_a_spent_budget_are_reported_and_resumed(team, workers, coterie, server):
    workers.start(team)
    server.says("a", Raw("no", 400), "b", "c")
    failed = coterie("run", team, "x", "--id", "r", "--budget", "3 calls", *workers.options)
    assert (failed.returncode, "coterie resume r --temporal" in failed.stderr, PASSWORD in failed.stderr) == (
        1,
        True,
        False,
    )
    assert coterie("resume", "r", *workers.options).returncode == 3
    assert coterie("resume", "r", "--budget", "4 calls", *workers.options).stdout == "c\n"
    assert (coterie("rerun", "r", *workers.options).stdout, len(server.requests)) == ("c\n", 4)


def test_waiting_holds_no_worker_and_answers_and_cancelling_need_only_the_store(workers, postgres, coterie):
    Path("waits.py").write_text(
        "import asyncio\nasync def waits(ctx, task):\n"
        "    await asyncio.sleep(float(task))\n    return await ctx.ask('How many?', output=int)",
        encoding="utf-8",
    )
    workers.start("waits.py:waits", "--concurrency", "1")
    for id, seconds in (("late", "9999"), ("one", "0"), ("two", "0")):
        assert coterie("run", "waits.py:waits", seconds, "--id", id, *workers.options).returncode == 3
    assert "A worker will go on" in coterie("answer", "one", "7", "--store", postgres.url).stderr
    until(lambda: state(postgres, "one") == "done")
    coterie("cancel", "two", "--store", postgres.url)
    assert [state(postgres, id) for id in ("late", "two")] == ["waiting", "cancelled"]
    assert coterie("resume", "one", *workers.options).stdout == "7\n"


def test_the_submitter_may_leave_and_a_worker_drains_with_no_call_repeated(
    team, workers, postgres, coterie, server
):
    server.says(lambda body: Say(prompt(body) + "+", delay=2))
    [first] = workers.start(team)
    command = [sys.executable, "-m", "coterie", "run", team, "x", "--id", "r", *workers.options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as submitter:
        until(lambda: server.requests)
        submitter.send_signal(signal.SIGINT)
        first.terminate()
        assert ("goes on without" in submitter.stderr.read(), submitter.wait()) == (True, 130)
    assert (first.wait(25), len(server.requests)) == (0, 1)
    workers.start(team)
    assert (coterie(*command[3:]).stdout, len(server.requests)) == ("x+++\n", 3)


def test_a_run_is_cancelled_on_its_worker(team, workers, postgres, coterie, server):
    server.says(Say("slow", delay=600))
    workers.start(team)
    with subprocess.Popen(
        [sys.executable, "-m", "coterie", "run", team, "x", "-q", *workers.options]
    ) as submitter:
        until(lambda: server.requests)
        assert coterie("cancel", "last", "--store", postgres.url).returncode == 0
        assert submitter.wait(60) == 130


def test_team_code_that_blocks_its_loop_does_not_lose_its_run(workers, coterie):
    Path("blocks.py").write_text(
        "import time\nasync def blocks(task):\n    open('calls', 'a').write('x')\n    time.sleep(9)",
        encoding="utf-8",
    )
    workers.start("blocks.py:blocks", count=2)
    assert coterie("run", "blocks.py:blocks", "x", *workers.options).returncode == 0
    assert Path("calls").read_text(encoding="utf-8") == "x"


def test_a_worker_with_another_version_of_the_team_refuses_it(team, workers, coterie, server):
    [old] = workers.start(team)
    Path(team).write_text(
        Path(team).read_text(encoding="utf-8").replace("{input}", "{input}!"), encoding="utf-8"
    )
    refused = coterie("run", team, "x", "--id", "r", *workers.options)
    assert (
        refused.returncode,
        "differs from the one that was submitted" in refused.stderr,
        server.requests,
    ) == (2, True, [])
    old.terminate()
    old.wait()
    Path("elsewhere").mkdir()
    Path("elsewhere", team).write_bytes(b"# A comment\r\n" + Path(team).read_bytes())
    workers.start(team, cwd="elsewhere")
    assert coterie("run", team, "x", "--id", "r", *workers.options).stdout == "x!+!+!+\n"


def test_each_mistake_gets_a_clear_message_and_no_password_is_shown(team, workers, postgres, coterie):
    address, url = workers.options[1], postgres.url
    for temporal, store, env, message in (
        (address, url, {}, "No worker is listening"),
        (address, "runs.db", {}, "runs.db is SQLite"),
        (f"127.0.0.1:{free_port()}", url, {}, "Cannot use Temporal at"),
        ("http://x", url, {}, "HOST:PORT"),
        (address, url, {"TEMPORAL_NAMESPACE": "other"}, "other is not found"),
        (address, url, {"TEMPORAL_API_KEY": PASSWORD}, "TEMPORAL_TLS"),
        (address, url.replace(PASSWORD, f"{PASSWORD}x"), {}, "password authentication failed"),
        (address, url.replace(str(postgres.port), str(free_port())), {}, "Connection refused"),
        (address, url.replace(PASSWORD, f"a@{PASSWORD}"), {}, "write @ as %40"),
    ):
        refused = coterie("run", team, "x", "--temporal", temporal, "--store", store, env=env)
        assert (refused.returncode, message in refused.stderr, PASSWORD in refused.stderr) == (
            2,
            True,
            False,
        ), refused.stderr
    assert coterie("worker", team, "--temporal", address).returncode == 2


def test_one_cap_holds_across_workers_and_a_larger_one_goes_on(team, workers, server):
    workers.start(team, count=2)
    for cap, status, requests in ((50, 3, 50), (50, 3, 50), (500, 0, 90)):
        command = batch_command(team[:-5], 30, workers, "--budget", f"{cap} calls", "--concurrency", "12")
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, len(server.requests), "a larger total" in done.stderr) == (
            status,
            requests,
            status == 3,
        ), done.stderr
    assert [each["output"] for each in results(team[:-5])] == [f"row{n}+++" for n in range(30)]
    assert len({each["Authorization"] for each in server.headers}) == 2


def test_workers_make_a_comparisons_baselines_and_judge(team, workers, coterie, server):
    server.says(lambda body: '{"reason": "So.", "correct": true}' if "You mark" in str(body) else "1 " * 200)
    Path("d.csv").write_text("q,a\none,1\ntwo,1", encoding="utf-8")
    workers.start(team)
    for number, more in enumerate((["--score", "judge"], ["--score", "number", "--baseline", "b"])):
        options = "--data", "d.csv", "--task", "q", "--expect", "a", "--json", "--id", f"c{number}", *more
        arms = json.loads(coterie("compare", team, *options, *workers.options).stdout)["arms"]
        assert [(arm["name"][:4], arm["score"]) for arm in arms] == [(team[:4], 1), ("one ", 1), ("vote", 1)]
    assert {each.get("Authorization") for each in server.headers} == {"Bearer 0"}


def test_the_server_submits_and_the_viewer_reads(team, workers, listening, server):  # noqa: F811
    workers.start(team)
    served, viewer = listening("serve", team, *workers.options), listening("ui", *workers.options[2:])
    body = {"model": team[:-5], "messages": [{"role": "user", "content": "Grüße"}]}
    reply = served.http.post("/v1/chat/completions", json=body).json()
    assert (reply["choices"][0]["message"]["content"], server.headers[0]["Authorization"]) == (
        "Grüße+++",
        "Bearer 0",
    )
    id = served.http.post("/runs", json={"team": team[:-5], "task": "x"}).json()["id"]
    assert '"output":"x+++"' in served.http.get(f"/runs/{id}/events").text
    assert reply["id"] in viewer.http.get("/?q=GRÜ&status=done").text
    assert "Grüße+++" in viewer.http.get("/run", params={"id": reply["id"]}).text


def test_runs_finish_through_a_kill_a_freeze_and_a_restart_of_each_server(server, servers, workers):
    assert ordeal(server, *servers, workers, rows=200, slots=5)["repeated"] > 0


def test_a_batch_attaches_again_to_rows_under_way_but_cannot_cap_them_afterwards(team, workers, server):
    gate = threading.Event()

    async def reply(body):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return prompt(body) + "+"

    server.says(reply)
    workers.start(team)
    command = batch_command(team[:-5], 3, workers, "--model", "openai-chat:other", "--concurrency", "2")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
        until(lambda: len(server.requests) == 2)
        first.kill()
    capped = subprocess.run([*command, "--budget", "4 calls"], capture_output=True, text=True)
    assert (capped.returncode, "began without such a cap" in capped.stderr) == (2, True)
    with subprocess.Popen([*command, "--concurrency", "3"], stderr=subprocess.DEVNULL) as again:
        until(lambda: len(server.requests) == 3 or again.poll() is not None)
        gate.set()
    assert (again.returncode, len(server.requests)) == (0, 9)


def test_a_worker_does_no_more_runs_at_once_than_its_concurrency(team, workers, coterie, server):
    narrow = Narrow(server, room=99)
    Path("rows.csv").write_text("text\n" + "row\n" * 12, encoding="utf-8")
    workers.start(team, "--concurrency", "1")
    done = coterie("batch", team, "rows.csv", "--task", "text", "--out", "out.csv", *workers.options)
    assert (done.returncode, narrow.most) == (0, 1)
