"""The built-in team patterns.

A pattern is a member that is made of other members. Each is ordinary async code on the public `Context`, as
a user's own team function is. To learn how one works, open its module and read `__call__`. `pipeline` is the
simplest.

What several patterns share is in these modules:

- `pattern`: the base class, with replaceable prompts and summaries of long outputs.
- `members`: checking members, describing them to a model, and adapting agents.
- `failures`: failing, or going on with a warning, when a member fails.
- `branches`: giving each answer of a vote or a cascade its own files in a workspace.
- `narrowing`: keeping the task from the members after an opening function.
- `routing`: having a member choose among names.
- `answering`: which agents write a team's answer.
- `vote_count`: comparing and counting answers.
"""

from coterie._patterns.cascade import Cascade
from coterie._patterns.debate import Debate
from coterie._patterns.dispatch import Dispatch
from coterie._patterns.graph import Graph
from coterie._patterns.parallel import Parallel
from coterie._patterns.pipeline import Pipeline
from coterie._patterns.reflect import Reflect
from coterie._patterns.round_table import RoundTable
from coterie._patterns.supervisor import Supervisor
from coterie._patterns.swarm import Swarm
from coterie._patterns.vote import Vote

_ALL = Pipeline, Reflect, Parallel, Graph, Supervisor, Dispatch, Swarm, RoundTable, Debate, Vote, Cascade

# Each pattern, under the name that a team file uses for it.
PATTERNS = {pattern._kind: pattern for pattern in _ALL}

__all__ = [
    "PATTERNS",
    "Cascade",
    "Debate",
    "Dispatch",
    "Graph",
    "Parallel",
    "Pipeline",
    "Reflect",
    "RoundTable",
    "Supervisor",
    "Swarm",
    "Vote",
]
