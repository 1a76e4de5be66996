from subprocess import Popen

import pytest

from tests.server.clients import start_run, status_of
from tests.support.journals import until
from tests.support.model_server import prompt


@pytest.mark.parametrize("stop", [Popen.kill, Popen.terminate], ids=["kill", "terminate"])
def test_after_a_restart_unfinished_runs_continue_and_cancelled_ones_do_not(serve, server, gate, stop):
    served = serve()
    unfinished = start_run(served, "duo", "a")
    cancelled = start_run(served, "duo", "b")
    until(lambda: len(server.requests) == 4)
    assert served.http.post(f"/runs/{cancelled}/cancel").json()["status"] == "cancelled"
    stop(served.process)
    served.process.wait()

    gate.set()
    served = serve()
    until(lambda: status_of(served, unfinished) == "done")
    assert [prompt(body) for body in server.requests[4:]] == ["a!"]
    assert status_of(served, cancelled) == "cancelled"
    assert served.http.post(f"/runs/{unfinished}/cancel").status_code == 409


def test_a_run_that_is_answered_from_the_command_line_continues(serve, coterie):
    served = serve()
    id = start_run(served, "asking")
    until(lambda: status_of(served, id) == "waiting")
    coterie("answer", id, "5")
    until(lambda: served.http.get(f"/runs/{id}").json()["output"] == 6)
