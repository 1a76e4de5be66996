"""What agents remember: the recent conversation, past episodes, and facts by key.

A call passes through four modules, in this order, on its way to the SQL in `_store/memories.py`.

- `memory` has the public `Memory`, which checks the arguments.
- `client` works out the scope and the store, and makes the call a recorded step if it comes from team code.
- `operations` has those steps.
- `scoped` reads and writes one scope, and embeds its episodes. In a comparison, `trial` stands in for it.

`agents` puts a memory into an agent's prompt, and `tools` offers it to the agent's model. `recollection`
chooses what either shows. `scope_names` says whose scope a run gets. `recorded_calls` finds the steps in a
journal, and `rechecks` says whether a rerun may reuse one. `step_reads` says the same of a user's function
that read a memory.
"""

from coterie._memory.memory import Memory

__all__ = ["Memory"]
