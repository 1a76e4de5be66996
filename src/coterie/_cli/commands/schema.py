"""`coterie schema`: describe the format of team files."""

from __future__ import annotations

from coterie._foundation.jsonvalue import dumps


def schema() -> None:
    """Print the JSON Schema of team files, for an editor."""
    from coterie._teamfile.schema import team_schema

    print(dumps(team_schema(), indent=2))
