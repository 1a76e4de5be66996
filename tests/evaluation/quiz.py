"""A quiz, a team and a model that the tests of comparisons share."""

import re

from coterie import Agent, Pipeline
from coterie.testing import ScriptedModel

DATA = [{"q": f"Question {number}", "a": str(number)} for number in range(12)]


OPTIONS = {"task": "q", "expect": "a", "score": "number"}


def solving(**knows):
    """Each agent is right on the questions that it `knows`. Every call uses a hundred tokens."""

    class Even(ScriptedModel):
        async def complete(self, request, on_text):
            reply, usage = await super().complete(request, on_text)
            return reply, type(usage)(1, 90, 10)

    def solve(request):
        number = int(re.search(r"Question (\d+)", request.messages[-1].text)[1])
        return f"Question {number}. The answer is {number if number in knows.get(request.agent, ()) else 99}"

    return Even(solve)


team = Pipeline(*(Agent(name, f"Be the {name}.") for name in ("planner", "worker", "checker")), name="trio")
