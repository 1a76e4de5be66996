"""`Run`: what a user gets from running a team."""

import html
import re

import pytest

from coterie import Agent, Human, ModelError, Pipeline, Run, run
from coterie._types.run import record_of
from coterie.testing import ScriptedModel

a = Agent("a")
b = Agent("b")


async def test_a_run_counts_what_the_server_served_by_agent(server):
    model = server.says("one two", "three", "four").model(price={"input": 1.0, "output": 4.0})
    done = await run(Pipeline(a, b, a), "Go.", model=model)
    usage = done.usage
    assert usage.calls == 3
    assert usage.input_tokens == server.input_tokens
    assert usage.output_tokens == 4
    assert usage.cost == pytest.approx((server.input_tokens + 16) / 1e6)
    assert {name: used.output_tokens for name, used in done.usage_by_agent.items()} == {"a": 3, "b": 1}


async def test_an_unknown_price_is_not_zero(server):
    result = await run(a, "Go.", model=server.says("hi").model())
    assert result.usage.cost is None


async def test_a_notebook_shows_a_runs_trace_in_a_sandboxed_frame():
    result = await run(Agent("poet"), "Describe the sea.", model=ScriptedModel("Wide and grey."))
    frame = re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="([^"<>]*)"></iframe>', result._repr_html_())
    page = html.unescape(frame[1])
    assert "poet" in page
    assert "Describe the sea." in page
    assert "Wide and grey." in page


async def test_a_notebook_shows_a_run_that_is_not_done():
    waiting = await run(Human("desk", "Which colour?"), "Help.")
    assert "Which colour?" in waiting._repr_html_()

    with pytest.raises(ModelError) as caught:
        await run(a, "Go.", model=ScriptedModel(ModelError("The server is down.")))
    assert "The server is down." in caught.value.run._repr_html_()


async def test_a_run_without_a_renderer_is_shown_as_text():
    result = await run(a, "Go.", model=ScriptedModel("hi"), id="r")
    bare = Run(record_of(result))
    assert bare._repr_html_() is None
    assert repr(bare) == "<Run r done, 1 calls>"
