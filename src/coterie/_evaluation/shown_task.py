"""Keeping from the baselines and the judge whatever a team keeps from its own models.

A pipeline or a graph with `keep_task=False` declares that its opening stages make the task that models may
see. Those stages are the team's preparation. They are run once for each row, and the baselines and the judge
are given their result. Where a team could hide part of its task in another way, its run shows whether it did.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from coterie._evaluation.members import agents_of, children_of
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.template import placeholders
from coterie._patterns import Cascade, Graph, Parallel, Pipeline, Vote
from coterie._patterns.narrowing import is_function
from coterie._runtime import is_chat, message_texts
from coterie._team.context import Context
from coterie._team.member import Member, kind_of
from coterie._teamfile import TeamFile
from coterie._types.events import Replied
from coterie._types.record import RunRecord

_WORD = re.compile(r"\w+")


# What a team declares.


def preparation_of(member: Any) -> list[Any]:
    """Return the stages that turn a task into the one that all of a team's other members work on."""
    if isinstance(member, TeamFile):
        return preparation_of(member.team)
    opening = _opening_of(member)
    if isinstance(member, Pipeline):
        return [*opening, *_preparation_within(member.members[len(opening) :])]
    if isinstance(member, Parallel | Vote | Cascade):
        return _shared_preparation(children_of(member))
    return opening


def preparer_of(team: Member[Any]) -> Member[Any]:
    """Return a member whose output is a task, or a whole conversation, as a team's preparation leaves it."""
    stages = preparation_of(team)
    if len(stages) > 1 and not all(map(is_function, stages)):
        # A pipeline's history passes only through its opening, which must therefore hold every stage.
        stages = [Pipeline(*stages, keep_task=False)]
    preparer: Member[Any] = Pipeline(*stages, prepared_task, keep_task=False)
    return preparer


async def prepared_task(ctx: Context, task: Any) -> Any:
    """Return the task, after any earlier messages that the members of a pipeline would be shown."""
    if not ctx.history:
        return task
    earlier = [{"role": message.role, "content": message.text} for message in ctx.history]
    return [*earlier, {"role": "user", "content": as_text(task)}]


def _opening_of(member: Any) -> list[Any]:
    """Return the stages whose result a pipeline or a graph makes the task of its other members, if any."""
    if not isinstance(member, Pipeline | Graph) or member.keep_task is not False:
        return []
    if len(member._opening) == len(children_of(member)):
        return []  # No member is left to be shown anything.
    if isinstance(member, Pipeline):
        return list(member._opening)
    tasks = {name: member.tasks[name] for name in member._opening}
    return [member.model_copy(update={"tasks": tasks, "keep_task": True})]


def _preparation_within(stages: Sequence[Any]) -> list[Any]:
    """Return what a pipeline's stages all prepare their input with, after the functions that lead to it."""
    shared = _shared_preparation([stage for stage in stages if not is_function(stage)])
    if not shared:
        return []
    return [*takewhile(is_function, stages), *shared]


def _shared_preparation(members: Sequence[Any]) -> list[Any]:
    preparations = [preparation_of(member) for member in members]
    if preparations and all(preparation == preparations[0] for preparation in preparations):
        return preparations[0]
    return []


def may_hide_more(team: Member[Any]) -> bool:
    """Return whether a team could keep part of its task from its models, other than by its preparation."""
    preparation = preparation_of(team)

    def may_hide(member: Any) -> bool:
        if member in preparation:
            return False
        if kind_of(member) == "team" or _hides_by_its_prompts(member):
            return True
        if any(stage not in preparation for stage in _opening_of(member)):
            return True
        return any(may_hide(child) for child in children_of(member))

    return may_hide(team.team if isinstance(team, TeamFile) else team)


def _hides_by_its_prompts(member: Any) -> bool:
    """Return whether a member opens with a function, and its agents' prompts read only what comes of that."""
    if isinstance(member, Pipeline):
        opening = list(member._opening)
    elif isinstance(member, Graph):
        opening = [member.tasks[name].member for name in member._opening]
    else:
        return False
    if not member.keep_task or not all(map(is_function, opening)):
        return False
    agents = agents_of(member)
    return bool(agents) and all(agent.prompt and "task" not in placeholders(agent.prompt) for agent in agents)


# What a team's run shows.


def has_shown(record: RunRecord, task: Any) -> bool:
    """Return whether a run called some model, and showed every word of a task to each model that it called.

    Words are compared, and not the whole text, since a team that splits or rewords its task hides nothing.
    Each model counts by itself, since a team may trust a local one with more than a hosted one.
    """
    texts_by_model: dict[str, list[str]] = defaultdict(list)
    for event in record.events:
        if event.type == "reply":
            texts_by_model[event.model] += _texts_of(event)
    if not texts_by_model:
        return False

    whole_task = as_text(task)
    own_data = message_texts(task) if is_chat(task) else to_jsonable(task)
    task_words = _words_in(" ".join(_values_in(own_data)))
    for texts in texts_by_model.values():
        seen = "\n".join(texts)
        if whole_task not in seen and not task_words <= _words_in(seen):
            return False
    return True


def hidden_task_error(team_name: str, row_number: int, error: str | None) -> ConfigError:
    """Return the refusal to show others a task that a team did not show. `error` is its run's, if any."""
    aside = f" Its run failed: {error}" if error else ""
    return ConfigError(
        f"{team_name} did not show the whole task of row {row_number} to every model that it uses, so the "
        "baselines and the judge are not shown it either. If it removes private text, begin it with that "
        "function, as in Pipeline(redact, team, keep_task=False), and they are given what is left. If they "
        f"may see every task whole, pass --keep-task, or keep_task=True in Python. No run is lost.{aside}"
    )


def _texts_of(event: Replied) -> Iterator[str]:
    """Yield all that a model read or wrote in one call."""
    yield event.request.system
    for message in event.request.messages:
        yield message.text
        for result in message.results:
            yield result.text
    if event.reply:
        yield event.reply.message.text


def _values_in(value: Any) -> Iterator[str]:
    """Yield the values in a JSON value as text. The names of its fields are not the row's own data."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values_in(item)
    elif value is not None:
        yield as_text(value)


def _words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
