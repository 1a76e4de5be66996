"""Recognising another framework's file that has been given as a team file."""

from __future__ import annotations

from collections.abc import Collection

from coterie._teamfile.nodes import YamlNode, match_name

# Each entry of these files of CrewAI's has at least these keys.
_CREWAI_FILES = {"agents.yaml": {"role", "goal"}, "tasks.yaml": {"description", "expected_output"}}


def refuse_crewai_file(root: YamlNode, sections: Collection[str]) -> None:
    if not isinstance(root.content, dict) or any(match_name(key, sections) for key in root.content):
        return
    entries = [node.content for node in root.content.values()]
    for name, keys in _CREWAI_FILES.items():
        if any(isinstance(entry, dict) and keys <= entry.keys() for entry in entries):
            raise root.error(
                f"this looks like CrewAI's {name}. A team file has its agents under `agents`, and its tasks "
                "in "
                'a `graph` with `sequential: true`. The manual\'s "Coming from CrewAI" shows how to move one.'
            )
