"""`coterie schema`: describe the format of team files."""

from __future__ import annotations

import sys

from coterie._cli.output import write_json


def schema() -> None:
    """Print the JSON Schema of team files, for an editor."""
    from coterie._teamfile.schema import team_schema

    write_json(team_schema(), sys.stdout, indent=2)
