"""Members, tools and models that the tests of several patterns share."""

import asyncio

from coterie import Context, ModelError
from coterie._foundation.jsonvalue import digest
from coterie.testing import ScriptedModel, call


def add(x: int, y: int) -> int:
    return x + y


def tool_results(request):
    """Return the texts of the tool results with which a request ends."""
    return [result.text for result in request.messages[-1].results]


def members_answering(answers, asked=None):
    """Return a member for each answer, which returns or raises it and adds it to `asked`."""

    def voter(answer):
        async def member(ctx: Context, task):
            if asked is not None:
                asked.append(answer)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return member

    return [voter(answer) for answer in answers]


def sleeping_member(seconds, name, log=None, capabilities=()):
    """Return a member that sleeps and answers with its name. `log` gets its name, task and start time."""

    async def work(ctx: Context, task):
        if log is not None:
            log.append((name, task, asyncio.get_running_loop().time()))
        await asyncio.sleep(seconds)
        return name

    work.__name__ = name
    work.capabilities = capabilities
    return work


def model_with_c_down():
    """Return a model that answers with the name of the agent in capitals, and fails for "c"."""
    return ScriptedModel(
        lambda request: ModelError("down") if request.agent == "c" else request.agent.upper()
    )


def obliging(request):
    """Reply by using whatever the request offers. The reply depends on nothing but the request."""
    offered = {each.name: each.parameters["properties"] for each in request.tools}

    def first(choice):
        return choice.get("const") or choice["enum"][0]

    if not request.messages[-1].results:
        if "delegate" in offered:
            return call("delegate", member=first(offered["delegate"]["member"]), task="Part.")
        if "handoff" in offered:
            return call("handoff", to=first(offered["handoff"]["to"]))
    schema = request.output
    if schema and "$defs" in schema:
        return [
            {
                "id": "s",
                "member": first(schema["$defs"]["Step"]["properties"]["member"]),
                "task": "{x}",
                "needs": [],
            }
        ]
    if schema and "value" in schema["properties"]:
        return first(schema["properties"]["value"])
    if schema:
        return {"feedback": "More.", "approved": False}
    return digest(f"{request.agent} {[message.text for message in request.messages]}".encode())
