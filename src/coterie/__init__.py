"""Teams of LLM agents. Whatever is not exported here or from `coterie.testing` is private."""

from .agent import Agent
from .context import Context
from .errors import (
    ConfigError,
    CoterieError,
    Diverged,
    ModelError,
    OutputError,
    StepError,
    StoreError,
    TeamError,
    Unfinished,
)
from .events import Event
from .function import tool
from .messages import Message
from .model import Model
from .patterns import Pipeline, Reflect
from .record import Run
from .runtime import run, run_sync, stream
from .teamfile import load

__all__ = [
    "Agent",
    "ConfigError",
    "Context",
    "CoterieError",
    "Diverged",
    "Event",
    "Message",
    "Model",
    "ModelError",
    "OutputError",
    "Pipeline",
    "Reflect",
    "Run",
    "StepError",
    "StoreError",
    "TeamError",
    "Unfinished",
    "load",
    "run",
    "run_sync",
    "stream",
    "tool",
]
