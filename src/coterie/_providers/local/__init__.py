"""The embedded model: llama.cpp in a child process, behind an OpenAI-compatible address.

The work is divided so that the user's process never imports numpy, the hub client or llama.cpp for it.

    In the user's process   `provider` answers requests, `process` starts and watches the child, and
                            `progress` shows a first download.
    In the child            `server` is its main. `weights` finds the GGUF file, using `cache`, `hub` and
                            `convert`.
    In both                 `names` reads a model's name, `settings` reads the environment, and `pipe` carries
                            the child's messages to its parent.

`minilm` stands apart. It is the local embedding model, and runs in the user's process.
"""

from coterie._providers.local.names import DEFAULT_MODEL
from coterie._providers.local.pipe import LocalServer
from coterie._providers.local.process import check, start

__all__ = ["DEFAULT_MODEL", "LocalServer", "check", "start"]
