"""Team files: YAML to members."""

from coterie._teamfile.loading import load
from coterie._teamfile.team import TeamFile

__all__ = ["TeamFile", "load"]
