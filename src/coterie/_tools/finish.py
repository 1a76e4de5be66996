"""`Finish`: how a tool ends its agent's work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from coterie._team.context import Context, run_defaults


@dataclass
class Finish:
    """What a tool returns to end its agent's work.

    The tool must be team code, which means an `async` function whose first parameter is a `Context`. Any
    other calls in the same reply are completed first. If several of them return a `Finish`, the first one
    without a `reason` counts, or else the first of all.

    The output is exactly what the tool gives. If the model wrote text in the same reply, the run has a
    warning that quotes it.

    Attributes:
        output: The agent's output. The model is not asked again.
        reason: Why the agent must stop using tools. If it is given, `output` is ignored, and the model gets
            one last turn to answer, with its tools off.
        work: The agent's tool calls and their results, one text for each. The agent fills this in when it
            ends with `output`.
        said: What the agent wrote beside its tool calls, one text for each reply. It fills this in too.

    Example:
        ```python
        from coterie import Agent, Context, Finish, run_sync, tool
        from coterie.testing import ScriptedModel, call


        @tool(team=True)
        async def escalate(ctx: Context, problem: str) -> Finish:
            return Finish(f"Passed to a person: {problem}")


        agent = Agent("support", "Escalate what you cannot solve.", tools=[escalate])
        model = ScriptedModel(call("escalate", problem="a lost parcel"))
        print(run_sync(agent, "Where is my parcel?", model=model).output)
        ```
    """

    output: Any = None
    reason: str | None = None
    work: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # This is no field, so that a run does not record a reply's text a second time.
        self.said: list[str] = []

    def _final_output(self, ctx: Context, text_beside: str) -> Any:
        """Return the agent's output, given the text of the reply that made the call."""
        if text_beside and not run_defaults(ctx).drops_text_beside_handoffs:
            return self._output_with(ctx, text_beside)
        return self.output

    def _output_with(self, ctx: Context, text_beside: str) -> Any:
        # The caller may compare the output with a value of its own, so the text cannot be added to it.
        if not isinstance(self.output, str) or text_beside not in self.output:
            warn_of_text_left_out(ctx, text_beside)
        return self.output


def put_before(ctx: Context, texts: list[str], output: Any) -> Any:
    """Return an output that begins with these texts. One that is not text stays as it is, with a warning."""
    if type(output) is not str:
        for text in texts:
            warn_of_text_left_out(ctx, text)
        return output
    missing = [text for text in dict.fromkeys(texts) if text not in output]
    return "\n\n".join([*missing, output])


def warn_of_text_left_out(ctx: Context, text: str) -> None:
    ctx.note(f"This was written beside a tool call, and is not in the output: {text}", kind="warning")
