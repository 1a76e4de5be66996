"""Recognising another framework's file that has been given as a team file."""

from __future__ import annotations

from collections.abc import Collection

from coterie._teamfile.nodes import YamlNode, match_name

# Each entry of these files of CrewAI's has at least these keys.
_CREWAI_FILES = {"agents.yaml": {"role", "goal"}, "tasks.yaml": {"description", "expected_output"}}
_CREWAI_TASK_KEYS = {
    "agent": "member",
    "context": "needs",
    "guardrail": "checks",
    "output_json": "output",
    "output_pydantic": "output",
}
_WHERE_THINGS_GO = "Agents go under `agents`, and tasks in a `graph` with `sequential: true`, under `team`."
_GUIDE = 'The manual\'s "Coming from CrewAI" shows how to move a crew.'


def refuse_crewai_task(task: YamlNode) -> None:
    for key in task.as_mapping("A task"):
        if key in _CREWAI_TASK_KEYS:
            raise task.error(f"CrewAI's `{key}` is `{_CREWAI_TASK_KEYS[key]}` here. {_GUIDE}", key)


def refuse_crewai_file(root: YamlNode, sections: Collection[str]) -> None:
    if not isinstance(root.content, dict):
        return
    if "tasks" in root.content:
        raise root.error(f"a team file has no key 'tasks'. {_WHERE_THINGS_GO} {_GUIDE}", "tasks")
    if any(match_name(key, sections) for key in root.content):
        return
    entries = [node.content for node in root.content.values()]
    for name, keys in _CREWAI_FILES.items():
        if any(isinstance(entry, dict) and keys <= entry.keys() for entry in entries):
            raise root.error(f"this looks like CrewAI's {name}. {_WHERE_THINGS_GO} {_GUIDE}")
