"""Serving each team as an A2A agent. A task is a run, and a context is a chat.

- `routes` has the addresses and the card.
- `handler` answers each of the protocol's methods.
- `tasks` describes a run as a task.
"""
