"""The stores that the first release made, and their teams.

The stores hold hashes of the teams' source files, so those cannot be edited. Their tools that take a
`Context` get `tool(team=True)` here instead, which is the changelog's upgrade step.
"""

from unittest.mock import patch

from coterie import Agent, tool


def _agent_with_marked_parse(*arguments, **fields):
    if "tools" in fields:
        fields["tools"] = [_marked_if_parse(each) for each in fields["tools"]]
    return Agent(*arguments, **fields)


def _marked_if_parse(entry):
    is_parse = getattr(entry, "__name__", "") == "parse"
    return tool(entry, team=True) if is_parse else entry


# This module builds its agents as it is imported.
with patch("coterie.Agent", _agent_with_marked_parse):
    from tests.store.format_1 import teams
teams.Agent = Agent

from tests.store.format_1 import more_teams  # noqa: E402

more_teams.conclude = tool(more_teams.conclude, team=True)
more_teams.give_up = tool(more_teams.give_up, team=True)
