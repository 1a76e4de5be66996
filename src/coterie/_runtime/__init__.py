"""Running a team. The command line, the server, batches and workers all do it through an `Engine`."""

from coterie._budget.accounts import DEFAULT_BUDGET, SharedAccount
from coterie._budget.estimate import worst_case_of
from coterie._executors.pause import Drain
from coterie._runtime.changes import Verdict
from coterie._runtime.console import ConsoleInput, describe_question, is_interactive
from coterie._runtime.conversations import is_chat, is_conversation_for, message_texts, read_conversation
from coterie._runtime.deps import MAKE_DEPS_RETRY, MakeDeps, MakeDepsFailed, check_make_deps
from coterie._runtime.engine import Engine
from coterie._runtime.observers import Observers, OnEvent, check_observer
from coterie._runtime.ownership import Labels, check_row_owner, within_enclosing_run
from coterie._runtime.remote import RemoteBackend
from coterie._runtime.request import (
    HostOptions,
    Recipe,
    RunRequest,
    check_run_options,
    check_values,
    named_teams,
)
from coterie._runtime.result import make_run
from coterie._types.stop_reason import StopReason, stop_reason

__all__ = [
    "DEFAULT_BUDGET",
    "MAKE_DEPS_RETRY",
    "ConsoleInput",
    "Drain",
    "Engine",
    "HostOptions",
    "Labels",
    "MakeDeps",
    "MakeDepsFailed",
    "Observers",
    "OnEvent",
    "Recipe",
    "RemoteBackend",
    "RunRequest",
    "SharedAccount",
    "StopReason",
    "Verdict",
    "check_make_deps",
    "check_observer",
    "check_row_owner",
    "check_run_options",
    "check_values",
    "describe_question",
    "is_chat",
    "is_conversation_for",
    "is_interactive",
    "make_run",
    "message_texts",
    "named_teams",
    "read_conversation",
    "stop_reason",
    "within_enclosing_run",
    "worst_case_of",
]
