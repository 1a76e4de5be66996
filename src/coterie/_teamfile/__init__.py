"""Team files: teams that are written in YAML.

`loading` takes a file through these modules:

- `parsing` turns its text into a tree of `nodes`, each of which knows its line.
- `building` turns that tree into models, agents and patterns, and resolves the names between them.
- `fields` reads the fields of each one, with `outputs` for an agent's `output`, and `code` for Python.
- `team` wraps the result as a member.

`schema` describes the same format to editors.
"""

from coterie._teamfile.loading import load
from coterie._teamfile.team import TeamFile

__all__ = ["TeamFile", "load"]
