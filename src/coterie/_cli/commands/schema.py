"""`coterie schema`: describe the format of team files."""

from __future__ import annotations

from coterie._foundation.jsonvalue import to_json_text


def schema() -> None:
    """Print the JSON Schema of team files, for an editor."""
    from coterie._teamfile.schema import team_schema

    print(to_json_text(team_schema(), indent=2))
