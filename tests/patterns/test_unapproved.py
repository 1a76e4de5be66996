"""A reflection whose critic never approves does not end as if it had."""

import pytest

from coterie import Agent, ConfigError, Context, Human, OutputError, Pipeline, Reflect, run, tool
from coterie.testing import ScriptedModel

coder = Agent("coder")
editor = Agent("editor")
NO = {"feedback": "Too long.", "approved": False}


def run_tests(code: str) -> str | None:
    return None if code == "Mended." else "2 tests fail."


async def run_tests_in_a_team(ctx: Context, code: str) -> str | None:
    return run_tests(code)


def kinds(done):
    return [warning.kind for warning in done.warnings]


@pytest.mark.parametrize("critic", [run_tests, run_tests_in_a_team, Pipeline(str.strip, run_tests)])
async def test_tests_that_never_pass_fail_the_run(server, critic):
    server.says(lambda body: "All tests pass.")
    with pytest.raises(OutputError, match=r"refused all 3 drafts.*on_unapproved.*2 tests fail"):
        await run(Reflect(coder, critic), "Fix it.", model=server.model())
    assert len(server.requests) == 3


async def test_the_last_draft_can_pass():
    done = await run(Reflect(coder, run_tests), "Fix it.", model=ScriptedModel("1", "2", "Mended."))
    assert (done.output, done.warnings) == ("Mended.", [])


@pytest.mark.parametrize(
    ("fields", "replies", "output", "warnings"),
    [({"rounds": 3}, ["Mended."], "Mended.", []), ({"on_unapproved": "keep"}, [], "3", ["unapproved"])],
)
async def test_a_refused_run_goes_on_with_either_setting_and_buys_no_draft_again(
    fields, replies, output, warnings
):
    with pytest.raises(OutputError):
        await run(Reflect(coder, run_tests), "Fix it.", id="r", model=ScriptedModel("1", "2", "3"))
    for start in ({"reuse": "r"}, {"id": "r"}):
        model = ScriptedModel(*replies)
        done = await run(Reflect(coder, run_tests, **fields), "Fix it.", model=model, **start)
        assert (done.output, kinds(done), len(model.requests)) == (output, warnings, len(replies))


async def test_a_person_who_says_no_each_time_fails_the_run():
    team = Reflect(coder, Human("ada"), rounds=1)
    model = ScriptedModel("1", "2")
    first = await run(team, "Fix it.", id="r", model=model, answers={})
    second = await run(team, "Fix it.", id="r", model=model, answers={first.questions[0].id: "no"})
    assert second.questions[0].show == "2"
    with pytest.raises(OutputError, match="ada refused all 2 drafts"):
        await run(team, "Fix it.", id="r", model=model, answers={second.questions[0].id: "no"})


async def test_an_agent_that_never_approves_warns_unless_it_is_to_fail():
    for critic in (editor, Pipeline(Agent("editor", output=bool)), tool(Agent("editor", output=bool))):
        model = ScriptedModel(coder=["1", "2"], editor=NO if critic is editor else False)
        done = await run(Reflect(coder, critic, rounds=1), "Write.", model=model)
        assert (done.output, kinds(done)) == ("2", ["unapproved"])
    model = ScriptedModel(coder=["1", "2"], editor=[NO, NO])
    with pytest.raises(OutputError, match="editor refused all 2 drafts"):
        await run(Reflect(coder, editor, rounds=1, on_unapproved="fail"), "Write.", model=model)


async def test_a_critic_that_gives_only_advice_is_no_warning_and_cannot_be_made_to_approve():
    adviser = Agent("adviser", output=str)
    model = ScriptedModel("1", "Add salt.", "2")
    assert (await run(Reflect(coder, adviser, rounds=1), "Write.", model=model)).warnings == []
    with pytest.raises(ConfigError, match="can never approve"):
        await run(Reflect(coder, adviser, on_unapproved="fail"), "Write.", model=model)
