"""Teams of LLM agents. Only what this module, `coterie.testing` and `coterie.providers` export is public."""

from typing import TYPE_CHECKING

from coterie._foundation.imports import import_quickly

__all__ = [
    "MCP",
    "Agent",
    "Attachment",
    "Budget",
    "BudgetExceeded",
    "Cascade",
    "Citation",
    "CommandResult",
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
    "InputRefused",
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
    "RemoteAgent",
    "RoundTable",
    "Run",
    "RunSummary",
    "Runner",
    "Skills",
    "StepError",
    "StoreError",
    "Supervisor",
    "Swarm",
    "TeamError",
    "ToolContext",
    "Unfinished",
    "Usage",
    "Vote",
    "WebPages",
    "Workspace",
    "batch",
    "compare",
    "create_app",
    "evaluate",
    "idempotency_key",
    "load",
    "replay",
    "run",
    "run_sync",
    "stream",
    "tool",
    "tune",
]

if TYPE_CHECKING:
    from coterie._agent.agent import Agent
    from coterie._agent.human import Human
    from coterie._batch import batch
    from coterie._documents.attachment import Attachment
    from coterie._documents.citation import Citation
    from coterie._evaluation import compare
    from coterie._evaluation.evaluating import evaluate
    from coterie._foundation.errors import (
        BudgetExceeded,
        ConfigError,
        Conflict,
        ContentFiltered,
        ContextOverflow,
        CoterieError,
        Diverged,
        InputRefused,
        ModelError,
        ModelRefused,
        OutputError,
        StepError,
        StoreError,
        TeamError,
        Unfinished,
    )
    from coterie._foundation.usage import Usage
    from coterie._memory import Memory
    from coterie._patterns import (
        Cascade,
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
    from coterie._remote.remote_agent import RemoteAgent
    from coterie._runtime.api import replay, run, run_sync, stream
    from coterie._runtime.runner import Runner
    from coterie._server import create_app
    from coterie._store.records import RunSummary
    from coterie._team.context import Context
    from coterie._team.member import Member
    from coterie._team.step_resources import idempotency_key
    from coterie._teamfile import load
    from coterie._tools import Finish
    from coterie._tools.files import Files
    from coterie._tools.mcp import MCP
    from coterie._tools.skills import Skills
    from coterie._tuning import tune
    from coterie._types.budget import Budget
    from coterie._types.events import Event, Question
    from coterie._types.model import Model
    from coterie._types.run import Run
    from coterie._types.tool import tool
    from coterie._types.tool_context import ToolContext
    from coterie._webpages.webpages import WebPages
    from coterie._workspace.commands import CommandResult
    from coterie._workspace.workspace import Workspace
else:
    # A name's module is imported on first use. A program therefore loads little more than what it names, and
    # the command can handle Ctrl-C from its first moment.
    _MODULE_OF = {
        "Agent": "coterie._agent.agent",
        "Attachment": "coterie._documents.attachment",
        "Budget": "coterie._types.budget",
        "BudgetExceeded": "coterie._foundation.errors",
        "Cascade": "coterie._patterns",
        "Citation": "coterie._documents.citation",
        "CommandResult": "coterie._workspace.commands",
        "ConfigError": "coterie._foundation.errors",
        "Conflict": "coterie._foundation.errors",
        "ContentFiltered": "coterie._foundation.errors",
        "Context": "coterie._team.context",
        "ContextOverflow": "coterie._foundation.errors",
        "CoterieError": "coterie._foundation.errors",
        "Debate": "coterie._patterns",
        "Dispatch": "coterie._patterns",
        "Diverged": "coterie._foundation.errors",
        "Event": "coterie._types.events",
        "Files": "coterie._tools.files",
        "Finish": "coterie._tools",
        "Graph": "coterie._patterns",
        "Human": "coterie._agent.human",
        "InputRefused": "coterie._foundation.errors",
        "MCP": "coterie._tools.mcp",
        "Member": "coterie._team.member",
        "Memory": "coterie._memory",
        "Model": "coterie._types.model",
        "ModelError": "coterie._foundation.errors",
        "ModelRefused": "coterie._foundation.errors",
        "OutputError": "coterie._foundation.errors",
        "Parallel": "coterie._patterns",
        "Pipeline": "coterie._patterns",
        "Question": "coterie._types.events",
        "Reflect": "coterie._patterns",
        "RemoteAgent": "coterie._remote.remote_agent",
        "RoundTable": "coterie._patterns",
        "Run": "coterie._types.run",
        "RunSummary": "coterie._store.records",
        "Runner": "coterie._runtime.runner",
        "Skills": "coterie._tools.skills",
        "StepError": "coterie._foundation.errors",
        "StoreError": "coterie._foundation.errors",
        "Supervisor": "coterie._patterns",
        "Swarm": "coterie._patterns",
        "TeamError": "coterie._foundation.errors",
        "ToolContext": "coterie._types.tool_context",
        "Unfinished": "coterie._foundation.errors",
        "Usage": "coterie._foundation.usage",
        "Vote": "coterie._patterns",
        "WebPages": "coterie._webpages.webpages",
        "Workspace": "coterie._workspace.workspace",
        "batch": "coterie._batch",
        "compare": "coterie._evaluation",
        "create_app": "coterie._server",
        "evaluate": "coterie._evaluation.evaluating",
        "idempotency_key": "coterie._team.step_resources",
        "load": "coterie._teamfile",
        "replay": "coterie._runtime.api",
        "run": "coterie._runtime.api",
        "run_sync": "coterie._runtime.api",
        "stream": "coterie._runtime.api",
        "tool": "coterie._types.tool",
        "tune": "coterie._tuning",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'coterie' has no attribute {name!r}")
        value = getattr(import_quickly(_MODULE_OF[name]), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
