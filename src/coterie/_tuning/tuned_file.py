"""Writing the chosen team as the user's own team file with a few changes, so that its comments stay."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq

from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import read_text
from coterie._tables.writing import atomic_replace, check_output_path
from coterie._team.member import Member
from coterie._teamfile import TeamFile
from coterie._teamfile.loading import MAX_BYTES, load_from_text
from coterie._teamfile.nodes import match_name
from coterie._tuning.candidates import OWN, Candidate
from coterie._tuning.search import Plan
from coterie._tuning.tuned_team import member_names, pattern_fields
from coterie._tuning.yaml_text import dump, parse, put_following_comments, take_following_comments
from coterie._types.model import ModelChoice

# The library quotes a key of "<<", so this stands for one until the text has been written.
_MERGE_KEY = "coterie_merge_key"


class TunedFile:
    """The file that is to be written. It is checked now, before anything is paid for.

    Args:
        path: Where to write it.
        team: The user's team.
        reference: If that is in Python, its name as `file.py:name`.
        models: All the models that it may have to name.

    Raises:
        ConfigError: If no such file could stand for the team.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        team: Member[Any],
        reference: str | None,
        models: Sequence[ModelChoice | None],
    ) -> None:
        self._path = Path(path).expanduser()
        if self._path.suffix.lower() not in (".yaml", ".yml"):
            raise ConfigError(f"The name of the tuned team's file, {path}, should end in .yaml.")
        if not all(isinstance(model, str | None) for model in models):
            raise ConfigError("A team file names its models, so with `out`, give each model as a string.")
        source = Path(team.origin["file"]) if isinstance(team, TeamFile) and "file" in team.origin else None
        check_output_path(self._path, [source])
        if source:
            self._text = read_text(source, MAX_BYTES)
            self._check_folder(source)
        elif reference:
            file, _, name = reference.rpartition(":")
            self._text = dump({"team": f"{Path(os.path.relpath(file, self._path.parent)).as_posix()}:{name}"})
        else:
            raise ConfigError(
                "`out` needs a team that was loaded from a file. Use the result's `team` instead."
            )

    def _check_folder(self, source: Path) -> None:
        if self._path.parent.samefile(source.parent):
            return
        try:
            teams = [load_from_text(self._text, path, execute=False) for path in (source, self._path)]
            is_same = (teams[0].team, teams[0].model) == (teams[1].team, teams[1].model)
        except ConfigError:
            is_same = False
        if not is_same:
            raise ConfigError(
                f"{source.name} names files beside it, so write the tuned team to the same folder."
            )

    def can_combine(self, agent: str) -> bool:
        """Return whether the file describes an agent and its place, as it must to have copies of it there."""
        document = parse(self._text)
        place = _last_stage(document)
        is_described = match_name(agent, _keys(_get(document, "agents"))) is not None
        is_overridden = match_name(agent, _keys(_get(document, "overrides"))) is not None
        is_last = place is None or match_name(str(place[0][place[1]]), [agent]) is not None
        if not is_described or is_overridden or not is_last:
            return False
        try:
            self._changed_text(Plan({}, agent, Candidate("cascade", ("local",))), None, None)
        except ConfigError:
            return False
        return True

    def write(self, plan: Plan, by: str | None, default_model: ModelChoice | None) -> None:
        text = self._changed_text(plan, by, default_model)
        with atomic_replace(self._path) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def _changed_text(self, plan: Plan, by: str | None, default_model: ModelChoice | None) -> str:
        text = self._text
        if plan.is_changed or default_model:
            document = parse(text)
            if default_model:
                _set_model(document, default_model)
            for agent, model in plan.models.items():
                _set_model(_fields_of(document, agent), model)
            if plan.candidate.kind != "model":
                _add_pattern(document, plan, by)
            text = dump(document).replace(f"{_MERGE_KEY}:", "<<:")
        load_from_text(text, self._path, execute=False)
        return text


def _set_model(fields: CommentedMap, model: Any) -> None:
    """A new key goes first, since the comments that follow a mapping are attached to its last key."""
    if match_name("model", _keys(fields)) is None and len(fields) == len(list(fields.non_merged_items())):
        fields.insert(0, "model", model)
    else:
        fields[_key(fields, "model")] = model


def _fields_of(document: CommentedMap, agent: str) -> CommentedMap:
    """Return the mapping in which an agent's fields are set, and which no other agent shares."""
    section = _get(document, "agents")
    if match_name(agent, _keys(section)) is None or match_name(agent, _keys(_get(document, "overrides"))):
        section = document.setdefault(_key(document, "overrides"), CommentedMap())
    key = _key(section, agent)
    written = section.get(key)
    if not isinstance(written, CommentedMap):
        section[key] = CommentedMap({} if written is None else {"instructions": written})
        if written is not None and key in section.ca.items:
            section[key].ca.items["instructions"] = section.ca.items.pop(key)
    elif written.yaml_anchor() and written.yaml_anchor().value:
        # Others may refer to it, so a copy is changed. The anchor moves to the first place that still has it.
        section[key] = CommentedMap({_MERGE_KEY: written})
    fields: CommentedMap = section[key]
    return fields


def _add_pattern(document: CommentedMap, plan: Plan, by: str | None) -> None:
    agents = _get(document, "agents")
    names = member_names(plan, _keys(agents))
    original = _fields_of(document, plan.agent)
    original.yaml_set_anchor(
        f"{names[plan.candidate.models[-1]]}_fields".replace(" ", "_")
        if _MERGE_KEY in original
        else plan.agent.replace(" ", "_")
    )
    following = take_following_comments(agents)
    for model, name in names.items():
        if model != OWN:
            agents[name] = CommentedMap({_MERGE_KEY: original, "model": model})
    put_following_comments(agents, following)

    fields = pattern_fields(plan, by)
    fields["members"] = CommentedSeq(names[model] for model in fields["members"])
    fields["members"].fa.set_flow_style()
    if "samples" in fields:
        fields["samples"] = str(fields["samples"])
    if plan.candidate.kind == "cascade":
        fields["escalate"] = plan.agent
    holder, key = _last_stage(document) or (document, "team")
    holder[key] = CommentedMap({plan.candidate.kind: CommentedMap(fields)})


def _last_stage(document: CommentedMap) -> tuple[Any, Any] | None:
    """Return what holds the team's last stage, and its key there, or None if the file has no `team`."""
    if _get(document, "team") is None:
        return None
    holder: Any = document
    key: Any = _key(document, "team")
    while _get(holder[key], "pipeline") is not None:
        holder, key = holder[key], _key(holder[key], "pipeline")
        if _get(holder[key], "members") is not None:
            holder, key = holder[key], _key(holder[key], "members")
        if isinstance(holder[key], str):  # One item stands for a list of it.
            holder[key] = CommentedSeq([holder[key]])
        if isinstance(holder[key], list):
            holder, key = holder[key], len(holder[key]) - 1
    return holder, key


def _keys(mapping: Any) -> list[str]:
    return [str(key) for key in mapping] if isinstance(mapping, dict) else []


def _key(mapping: Any, name: str) -> Any:
    """Return a key as the file spells it, or as it is given if the file lacks it."""
    spelt = match_name(name, _keys(mapping))
    return next(key for key in mapping if str(key) == spelt) if spelt else name


def _get(mapping: Any, name: str) -> Any:
    return mapping.get(_key(mapping, name)) if isinstance(mapping, dict) else None
