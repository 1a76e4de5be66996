from contextlib import suppress

import pytest

from coterie import Agent, CoterieError, Parallel, Swarm, run_sync
from coterie.testing import ScriptedModel, call, cut
from tests.support.model_server import Raw

# Text that tries to pass for Markdown, HTML, a terminal's colour code and a line of the log.
HOSTILE = "```\n# Forged\n<script>x</script> ![a](http://127.0.0.2/a) \x1b[31m\n2020-01-01 forged replies"


@pytest.fixture
def show_troubled_run(server, coterie):
    """Record a run with a repeat, a cut reply, a failure and a retry. Return a function that shows it."""

    def look(word: str) -> str:
        return HOSTILE

    server.says(Raw("busy", 500), "Fine.")
    repeated_calls = [call("look", word="tea")] * 3
    replies = {
        "looper": [*repeated_calls, call("handoff", to="<b>closer*", note="Over to you.")],
        "<b>closer*": ["word " * 900],
        "cutter": [cut("Half a")],
        "broken": ["", "", ""],
    }
    team = Parallel(
        Swarm(Agent("looper", "Look it up.", tools=[look]), Agent("<b>closer*")),
        Agent("cutter", on_length="keep"),
        Agent("broken"),
        Agent("flaky", model=server.model()),
        quorum=3,
    )
    with suppress(CoterieError):
        run_sync(team, HOSTILE, model=ScriptedModel(**replies), id="r")

    def show(format):
        return coterie("show", "r", "--format", format).stdout

    return show
