"""What a run records of a remote agent's task."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel


class TaskState(BaseModel):
    """A remote task as it was last seen. Stored steps hold this, so its fields are fixed.

    Attributes:
        task: Its id, or "" if the agent answered at once, with no task.
        context: The id of the conversation that the agent has put it in.
        state: What the caller has to do next.
        text: Its question, or why it failed.
        output: Its result.
        status: Tells one question from the next.
        question: The question's id, if the agent is a team of Coterie's.
    """

    task: str = ""
    context: str = ""
    state: Literal["working", "asking", "done", "failed"]
    text: str = ""
    output: Any = None
    status: str = ""
    question: str = ""
