"""Agents that run elsewhere and speak A2A.

- `remote_agent` is the member, which is team code.
- `client` does the talking, within that member's steps. `task_state` is what those steps record.
- `parts` turns tasks and outputs into the parts of messages. The server uses it too.
"""
