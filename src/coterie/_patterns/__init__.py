"""Team patterns. Each is short async code on the public `Context`."""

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

_ALL = Pipeline, Reflect, Parallel, Graph, Supervisor, Dispatch, Swarm, RoundTable, Debate, Vote
PATTERNS = {pattern._kind: pattern for pattern in _ALL}

__all__ = [
    "PATTERNS",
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
