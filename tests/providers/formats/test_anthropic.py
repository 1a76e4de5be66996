"""What only Anthropic's Messages format does."""

from coterie import Agent, run
from tests.providers.samples import add
from tests.support.model_server import Say
from tests.support.vendors import Messages


async def test_anthropic_caches_the_system_prompt_and_conversations_that_go_on():
    with Messages() as server:
        server.says(lambda body: "ok")
        await run(Agent("a", "Hi."), "Go.", model=server.model())
        await run(Agent("a", "Hi.", tools=[add]), "Go.", model=server.model())
        await run(Agent("a", "Hi.", tools=[add]), "Go.", model=server.model(cache=False))
    marks = [("cache_control" in body["system"][0], "cache_control" in body) for body in server.requests]
    assert marks == [(True, False), (True, True), (False, False)]


async def test_anthropics_paused_turn_is_continued_and_a_failed_schema_is_sent_again():
    with Messages() as server:
        server.says(Say("x", finish="schema_enforcement_failed"), Say("One ", finish="pause_turn"), "two.")
        done = await run(Agent("a"), "Go.", model=server.model())
    assert (done.output, done.usage.calls, server.rejections) == ("One two.", 3, [])
