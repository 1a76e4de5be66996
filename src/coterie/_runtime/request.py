"""What an `Engine` is given for one run: the user's `RunRequest`, and the host program's `HostOptions`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from coterie._budget.accounts import SharedAccount
from coterie._documents.attachment import Attachment
from coterie._documents.file_names import warn_of_paths_in_values
from coterie._executors.live_run import Listener
from coterie._executors.pause import Drain
from coterie._executors.question import InputHandler
from coterie._fingerprint import ChangeFinder
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.new_fields import same_but_for_new_defaults
from coterie._foundation.redaction import (
    redact,
    redact_value,
    register_environment,
    register_pasted,
    same_but_for_secrets,
)
from coterie._foundation.references import AttachmentTable, current_attachments, using_attachments
from coterie._patterns.answering import describe_unknown_agent
from coterie._runtime.deps import MakeDeps
from coterie._runtime.optional_task import default_task
from coterie._runtime.ownership import Labels, check_account, check_owner, within_enclosing_run
from coterie._store import InboxMessage
from coterie._team.member import Member, check_member, title_of
from coterie._team.overrides import Overrides, check_overrides, merged, overrides_to_json
from coterie._team.step_resources import current_resources
from coterie._team.task import NO_TASK, is_same_task
from coterie._types.answers import find_question, is_same_answer, read_answer, refuse_if_withdrawn
from coterie._types.budget import Budget, overlay_budget, require_budget
from coterie._types.events import RunStarted, TeamChanged
from coterie._types.history.portable import from_portable
from coterie._types.labels import check_labels
from coterie._types.messages import History, Message, Transcript, to_messages
from coterie._types.model import ModelChoice, check_model_choice
from coterie._types.record import RunRecord

MAX_ID = 200
# The keywords of `coterie.run` that a `RunRequest` takes.
_OPTIONS = (
    "model",
    "id",
    "values",
    "overrides",
    "history",
    "budget",
    "answers",
    "reuse",
    "fork",
    "chat",
    "owner",
    "account",
    "tags",
    "deps",
    "allow_changes",
)


class RunRequest:
    """What a user asks to be run. The options are those of `coterie.run`.

    Raises:
        ConfigError: For a mistake in an option. Nothing has been called or stored by then.
    """

    def __init__(
        self,
        team: Member[Any],
        task: Any,
        *,
        model: ModelChoice | None = None,
        id: str | None = None,
        values: Mapping[str, Any] | None = None,
        overrides: Overrides | None = None,
        history: History | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        reuse: str | None = None,
        fork: str | None = None,
        chat: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Any = None,
        allow_changes: bool = False,
    ) -> None:
        register_environment()  # Secrets must be known before any of this is stored or shown.
        # Checking the task, the values and the history writes their references, which fills this table.
        self.attachments = AttachmentTable[Attachment](outer=current_attachments.get())
        with using_attachments(self.attachments):
            check_run_options(team, model, values)
            if task is NO_TASK:
                task = default_task(team, has_values=bool(values))
            check_option("task", _check_json, task)
        _check_name("id", id)
        _check_name("chat", chat)
        check_labels(owner, account, tags)
        if not isinstance(allow_changes, bool):
            raise ConfigError(f"allow_changes is True or False, not {allow_changes!r:.60}.")
        if reuse != "last":
            _check_name("reuse", reuse)
        if answers is not None and not isinstance(answers, Mapping):
            raise ConfigError("answers maps each question's id to its answer.")
        if answers and not (id or chat):
            raise ConfigError("answers needs the id of the run that asked.")
        if fork and not reuse:
            raise ConfigError("fork needs reuse, the id of the run to fork from.")
        if chat and (id or history):
            raise ConfigError(
                "A chat names its turns and keeps its history, so it takes neither id nor history."
            )

        self.team = team
        self.task = task
        self.model = model
        self.id = id
        self.values = _with_callers_user(values)
        self._given_values = values
        self.overrides = {} if overrides is None else check_overrides(overrides)
        problem = describe_unknown_agent(team, self.overrides) if self.overrides else None
        if problem:
            raise ConfigError(problem)
        self.budget = None if budget is None else require_budget(budget)
        labels = within_enclosing_run(Labels(owner, account, tags))
        with using_attachments(self.attachments):
            self.history, self.messages = _read_history(history, labels)
        self.answers = answers
        register_pasted([to_jsonable(task), values, answers, [message.text for message in self.messages]])
        self.reuse = reuse
        self.fork = fork
        self.chat = chat
        self.owner = labels.owner
        self.account = labels.account
        self.tags = dict(labels.tags or {})
        self.deps = deps
        self.allow_changes = allow_changes

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> RunRequest:
        """Return the request in the `locals()` of a public function that takes the keywords of `run`.

        Those functions spell their keywords out for editors and type checkers. This passes them all on.
        """
        refuse_unknown_keywords(arguments)
        options = {name: arguments[name] for name in _OPTIONS}
        return cls(arguments["team"], arguments["task"], **options)

    def check_same_work(self, started: RunStarted) -> None:
        """Raise `ConfigError` if the run that already has this id was begun for other work."""
        check_owner(started.id, started.owner, self.owner)  # It is first, since the others tell of the run.
        if self.chat and started.owner and self.owner is None:
            raise ConfigError(f"Run {started.id} has an owner, so it is no turn of a chat that has none.")
        check_account(started, self.account)
        difference = self._difference_from(started)
        if difference:
            raise ConfigError(f"Run {started.id} already exists, with {difference}. Choose another id.")

    def budget_to_continue(self, record: RunRecord) -> Budget | None:
        """Return a run's recorded budget, with this request's caps in place of those of the same kind."""
        recorded = record.latest_start.budget
        return overlay_budget(require_budget(recorded) if recorded else None, self.budget)

    def new_answers(self, record: RunRecord) -> list[InboxMessage]:
        """Return the answers that a run does not have yet. Giving the same answer twice is no mistake."""
        messages = []
        for name, value in (self.answers or {}).items():
            if name in record.answers:
                given = redact_value(read_answer(record.asked[name], value))
                if not is_same_answer(given, redact_value(record.answers[name])):
                    raise ConfigError(
                        f"{name} has already been answered, and differently.", code="bad_answer"
                    )
            else:
                refuse_if_withdrawn(record, str(name))
                question = find_question(str(name), record.questions)
                read_answer(question, value)
                messages.append(InboxMessage(time.time(), question.id, value))
        return messages

    def _difference_from(self, started: RunStarted) -> str | None:
        """An option that the request leaves out is taken from the record, so it is no difference."""
        if not self._has_task_of(started):
            return "another task"
        if not self._has_values_of(started):
            return "other values"
        if self.overrides:
            given = to_jsonable(merged(started.overrides, overrides_to_json(self.overrides)))
            if not same_but_for_secrets(started.overrides, given):
                return "other overrides"
        if self.reuse is not None and not _could_name(self.reuse, started.reuse):
            return "another run to reuse"
        if self.fork and not f"/{started.fork}".endswith(f"/{self.fork.strip('/')}"):
            return "another fork"
        if self.history is not None and _texts(self.messages) != _texts(started.history):
            return "another history"
        return None

    def _has_values_of(self, started: RunStarted) -> bool:
        if self._given_values is None:
            return True
        forms = (self._given_values, self.values or {})
        return any(same_but_for_secrets(started.values, to_jsonable(dict(values))) for values in forms)

    def _has_task_of(self, started: RunStarted) -> bool:
        task = to_jsonable(self.task)
        if task == started.task:
            return is_same_task(self.team, self.task, started)
        if same_but_for_secrets(started.task, task):
            return True
        return same_but_for_new_defaults(self.task, task, started.task)


OnStored = Callable[[RunRecord, int, int], None]
"""Is called after a commit with the run, the number of its events before this call, and the number stored."""


class Recipe(NamedTuple):
    """How a worker makes a team, such as a comparison's baseline, from a team that it serves."""

    source: Member[Any]
    steps: list[Any]


class HostOptions(NamedTuple):
    """What the program that hosts a run adds to the user's request."""

    origin: Mapping[str, Any] = MappingProxyType({})
    """Where a new run came from, such as its batch. It is stored with the run."""
    listener: Listener | None = None
    """Is told of each event as it happens, streamed text included. Observers go through `on_stored`."""
    on_stored: OnStored | None = None
    make_deps: MakeDeps | None = None
    """What builds the run's `deps`, if the request has none. It outranks a team file's."""
    default_budget: Budget | None = None
    """Caps for a new run, of the kinds that neither its caller nor a run that it reruns has set."""
    input_handler: InputHandler | None = None
    batch_cap: SharedAccount | None = None
    """The cap that the run shares with the other runs of its batch."""
    keep_own_failure: bool = False
    """Whether a run that failed through the team's own fault stays failed, and is not tried again."""
    check_steps: bool = False
    """Whether a run has diverged if the code, values or files of one of its recorded steps have changed."""
    changes: ChangeFinder | None = None
    """In a batch: what finds such changes, knowing what the steps of all the rows have written."""
    trial: str = ""
    """In a comparison, a name that all the runs on one row share. Such runs ask before any sensitive call,
    share their identical tool calls, and leave memory as they found it."""
    may_repeat: bool = False
    """Whether the user has allowed a rerun to call again the tools whose values or files have changed."""
    draining: Drain | None = None
    """Once this is set, the run starts nothing more, and stops when the work under way has ended."""

    message_id: str = ""
    """For a chat: a key for the message. If one of the chat's turns has it already, that is the run."""
    on_turn: Callable[[str], None] | None = None
    """For a chat: called with the id of the message's turn, just before that is begun or continued."""

    recipe: Recipe | None = None
    """On submitting to workers: how they make the team, if it is not one that they serve."""
    on_queued: Callable[[str], None] | None = None
    """On submitting to workers: called with the id of a new run, as soon as it is in the store."""

    ticket: float | None = None
    """On a worker: when its attempt began. A newer ticket takes the run from the holder of an older one."""

    def add_origin_to(self, change: TeamChanged) -> None:
        """Record with a change what only the host knows of the new team, such as its Python file."""
        change.origin |= to_jsonable(dict(self.origin))

    def is_settled(self, record: RunRecord) -> bool:
        """Return whether a run is only to be read, and not continued."""
        if record.status == "failed":
            return self.keep_own_failure and not record.failed_by_accident
        return record.status == "done"


def named_teams(
    teams: Any, model: ModelChoice | None, values: Mapping[str, Any] | None
) -> dict[str, Member[Any]]:
    """Return one team, a list of teams or a mapping of them as a dict by name.

    Raises:
        ConfigError: If there is no team, if two share a name, or if one cannot be run with these options.
    """
    if isinstance(teams, Mapping):
        members = list(teams.values())
    elif isinstance(teams, list | tuple):
        members = list(teams)
    else:
        members = [teams]
    for team in members:
        check_run_options(team, model, values)

    if isinstance(teams, Mapping):
        names = [str(name) for name in teams]
    else:
        names = [title_of(team) for team in members]
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"Give one or more teams, each with a name of its own, not {names}.")
    return dict(zip(names, members, strict=True))


def check_run_options(team: Member[Any], model: ModelChoice | None, values: Mapping[str, Any] | None) -> None:
    """Raise `ConfigError` for a mistake in the options that all the runs of a batch or a server share."""
    check_option("team", check_member, team)
    check_option("model", check_model_choice, model)
    check_values(values)


def check_values(values: Any) -> None:
    """Raise `ConfigError` unless these can be a run's `values`, or are None."""
    check_option("values", _check_values, values)


def refuse_unknown_keywords(arguments: Mapping[str, Any]) -> None:
    """Raise `ConfigError` if the `locals()` of a public function have anything in `**unknown`."""
    if arguments["unknown"]:
        name = min(arguments["unknown"])
        known = [name for name in arguments if name not in ("self", "unknown")]
        raise ConfigError(f"There is no option {name!r}. {did_you_mean(name, known)}")


def check_option(name: str, check: Callable[[Any], object], value: Any) -> None:
    """Turn the ValueError of a check into a `ConfigError` that names the option."""
    try:
        check(value)
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None


def _read_history(history: History | None, labels: Labels) -> tuple[History | None, tuple[Message, ...]]:
    """Return a history and its messages. One that came from a run is a `Transcript`, linked to it."""
    if isinstance(history, Iterator):
        history = list(history)
    messages = to_messages(history or ())
    if history and not isinstance(history, Transcript):
        history = (
            from_portable(list(history), messages, owner=labels.owner, account=labels.account) or history
        )
    return history, messages


def _with_callers_user(values: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """A run that a step starts is for the same user. Otherwise it would use the shared memory."""
    resources = current_resources.get()
    if resources is None or "user" not in resources.started.values:
        return values
    return {"user": resources.started.values["user"], **(values or {})}


def _check_name(option: str, name: Any) -> None:
    if name is None:
        return
    if not isinstance(name, str) or not 0 < len(name) <= MAX_ID or not name.isprintable() or name == "last":
        raise ConfigError(f"{option} is 1 to {MAX_ID} printable characters, and not 'last': {name!r:.60}")


def _check_json(value: Any) -> None:
    try:
        to_jsonable(value)
    except ValueError as error:
        is_file = "invalid utf-8" in str(error) or "PIL." in str(error)
        advice = " Give a picture or a document as an Attachment." if is_file else ""
        raise ValueError(f"cannot be recorded as JSON: {error}.{advice}") from None


def _check_values(values: Any) -> None:
    if values is None:
        return
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise ValueError("should map names to values.")
    for name in ("input", "task"):
        if name in values:
            raise ValueError(f"{{{name}}} is filled in by Coterie, so choose another name.")
    _check_json(dict(values))
    warn_of_paths_in_values(values)


def _could_name(name: str, id: str | None) -> bool:
    return id is not None and (name == "last" or id.startswith(name))


def _texts(messages: tuple[Message, ...]) -> list[tuple[str, str]]:
    return [(message.role, redact(message.text)) for message in messages]
