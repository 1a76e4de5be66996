import json

import pytest

from coterie import Agent, Context, CoterieError, run_sync
from coterie.testing import ScriptedModel, cut
from tests.support.model_server import Raw, Say
from tests.support.web import listening

__all__ = ["listening"]

FORMATS = ["text", "md", "log", "html"]


def test_every_view_and_list_marks_a_run_that_has_warnings(coterie, listening, server):
    run_sync(Agent("a", on_length="keep"), "x", model=ScriptedModel(cut("Half a")), id="cut")
    run_sync(Agent("a"), "x", model=server.says(Say("Fine.", usage=False)).model(), id="estimated")
    run_sync(Agent("a"), "x", model=ScriptedModel("", "Fine."), id="retried")

    for format in FORMATS:
        view = coterie("show", "cut", "--format", format).stdout
        assert "1 warning" in view
        assert "warning: cut" in view
    assert "! warning: estimated at a/model#1" in coterie("show", "estimated").stdout
    assert "warning" not in coterie("show", "retried").stdout

    counts = {run["id"]: run["warning_count"] for run in json.loads(coterie("runs", "--json").stdout)}
    assert counts == {"cut": 1, "estimated": 1, "retried": 0}
    assert coterie("runs").stdout.count("done, 1 warning") == 2
    assert listening("ui").http.get("/").text.count(">1 warning<") == 2


def test_what_a_later_try_made_good_is_no_warning_and_no_failure(coterie, server):
    async def team(ctx: Context, task):
        try:
            return await ctx.run(Agent("a"), task)
        except CoterieError:
            ctx.note("It went wrong.", kind="member_failed")
            raise

    model = server.says(Raw("no", 400), "Fine.").model()
    with pytest.raises(CoterieError):
        run_sync(team, "x", model=model, id="r")
    assert "! warning: member failed" in coterie("show", "r").stdout
    assert run_sync(team, "x", model=model, id="r").warnings == []

    summary = coterie("show", "r").stdout.partition("team  ")[0]
    assert "! overcome at team: It went wrong." in summary
    assert "warning" not in summary
    assert "! failed" not in summary
    assert "warning" not in coterie("runs").stdout
