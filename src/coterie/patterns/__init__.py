"""Team patterns. Each is short async code on the public `Context`."""

from .debate import Debate
from .dispatch import Dispatch
from .graph import Graph
from .parallel import Parallel
from .pipeline import Pipeline
from .reflect import Reflect
from .round_table import RoundTable
from .supervisor import Supervisor
from .swarm import Swarm
from .vote import Vote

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
