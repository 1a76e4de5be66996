"""Teams of LLM agents. Whatever is not exported here or from `coterie.testing` is private."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "MCP",
    "Agent",
    "Budget",
    "BudgetExceeded",
    "ConfigError",
    "Conflict",
    "ContentFiltered",
    "Context",
    "ContextOverflow",
    "CoterieError",
    "Debate",
    "Dispatch",
    "Diverged",
    "Event",
    "Files",
    "Finish",
    "Graph",
    "Human",
    "Member",
    "Memory",
    "Model",
    "ModelError",
    "ModelRefused",
    "OutputError",
    "Parallel",
    "Pipeline",
    "Question",
    "Reflect",
    "RoundTable",
    "Run",
    "StepError",
    "StoreError",
    "Supervisor",
    "Swarm",
    "TeamError",
    "Unfinished",
    "Usage",
    "Vote",
    "batch",
    "compare",
    "create_app",
    "idempotency_key",
    "load",
    "replay",
    "run",
    "run_sync",
    "stream",
    "tool",
]

if TYPE_CHECKING:
    from .agent import Agent
    from .batching import batch
    from .budget import Budget
    from .comparing import compare
    from .context import Context
    from .errors import (
        BudgetExceeded,
        ConfigError,
        Conflict,
        ContentFiltered,
        ContextOverflow,
        CoterieError,
        Diverged,
        ModelError,
        ModelRefused,
        OutputError,
        StepError,
        StoreError,
        TeamError,
        Unfinished,
    )
    from .events import Event, Question
    from .function import tool
    from .human import Human
    from .member import Member
    from .memory import Memory
    from .model import Model
    from .patterns import (
        Debate,
        Dispatch,
        Graph,
        Parallel,
        Pipeline,
        Reflect,
        RoundTable,
        Supervisor,
        Swarm,
        Vote,
    )
    from .record import Run
    from .runtime import idempotency_key, replay, run, run_sync, stream
    from .teamfile import load
    from .tools import Finish
    from .tools.files import Files
    from .tools.mcp import MCP
    from .usage import Usage
    from .web import create_app
else:
    # Searched in this order on first use, so that a program loads little more than what it names, and the
    # command can handle Ctrl-C from its first moment.
    _MODULES = """errors usage budget function model events record context member human memory agent tools
        teamfile runtime patterns tools.files tools.mcp batching comparing web"""

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'coterie' has no attribute {name!r}")
        modules = (import_module(f".{each}", __name__) for each in _MODULES.split())
        return globals().setdefault(name, next(vars(each)[name] for each in modules if name in vars(each)))

    def __dir__() -> list[str]:
        return __all__
