"""Team files: YAML to members."""

from .loading import load
from .team import TeamFile

__all__ = ["TeamFile", "load"]
