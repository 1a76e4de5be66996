"""Running a team. The command line, the server, batches and workers all do it through an `Engine`."""

from coterie._budget.accounts import DEFAULT_BUDGET, SharedAccount
from coterie._executors.pause import Drain, StopReason, stop_reason
from coterie._runtime.console import ConsoleInput, describe_question, is_interactive
from coterie._runtime.conversations import is_chat, is_conversation_for, message_texts, read_conversation
from coterie._runtime.engine import Engine
from coterie._runtime.labels import check_labels
from coterie._runtime.remote import RemoteBackend
from coterie._runtime.request import HostOptions, Recipe, RunRequest, check_run_options, named_teams

__all__ = [
    "DEFAULT_BUDGET",
    "ConsoleInput",
    "Drain",
    "Engine",
    "HostOptions",
    "Recipe",
    "RemoteBackend",
    "RunRequest",
    "SharedAccount",
    "StopReason",
    "check_labels",
    "check_run_options",
    "describe_question",
    "is_chat",
    "is_conversation_for",
    "is_interactive",
    "message_texts",
    "named_teams",
    "read_conversation",
    "stop_reason",
]
