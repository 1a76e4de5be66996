"""One file for each contender, with the same five coroutines. Each may keep files in `folder`.

    cold(folder)                  one call; returns its reply
    step(folder, count, stream)   durable calls in a row, each given the reply before; returns the last
    fan(folder, count, stream)    calls all at once; returns every reply
    chunk(folder)                 one streamed call; returns the pieces, as user code got them
    disk(folder, count)           durable turns of one conversation; returns the last reply

Coterie and the floor have a few more. A file imports at its top only what `cold` needs, so that no start pays
for another workload's imports.
"""

import os
from contextlib import AsyncExitStack

URL = os.environ["OPENAI_BASE_URL"]
INSTRUCTIONS = "Continue the text."
BEGIN = "Begin."
GO_ON = "Go on."
CLEANUP = AsyncExitStack()  # It is unwound after the measurement.
