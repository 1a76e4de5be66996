"""Running an agent to see what its model is told about its tools and their results."""

from coterie import Agent, run
from coterie._types.messages import ToolCall
from coterie.testing import ScriptedModel


def written_call(name, arguments):
    """Return a call whose arguments are this very text, which need not be JSON."""
    return ToolCall("", name, arguments)


async def results(tools, *calls):
    """Make the calls in one reply, and return the text of each result and whether it is an error."""
    model = ScriptedModel(a=[list(calls), "Done."], b="From b.")
    assert (await run(Agent("a", tools=tools), "Go.", model=model)).output == "Done."
    return [(result.text, result.error) for result in model.requests[-1].messages[-1].results]


async def schemas(*tools):
    """Return what a model is told about these tools."""
    model = ScriptedModel("Done.")
    await run(Agent("a", tools=tools), "Go.", model=model)
    return model.requests[0].tools
