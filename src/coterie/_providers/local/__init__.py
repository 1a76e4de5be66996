"""The embedded model: llama.cpp in a child process, behind an OpenAI-compatible address.

The parent runs `names`, `settings`, `process` and `progress`. The child runs `server`, `weights`, `hub`,
`cache` and `convert`, so the parent never imports numpy, the hub client or llama.cpp.
"""

from coterie._providers.local.names import DEFAULT
from coterie._providers.local.process import Endpoint, check, start

__all__ = ["DEFAULT", "Endpoint", "check", "start"]
