"""A small application whose refund needs `deps` and an approval."""

from pathlib import Path

CODE = """
from pathlib import Path

from coterie import ToolContext, tool


@tool(approval=True)
def refund(call: ToolContext[str], dollars: int) -> str:
    return f"{dollars} to {call.deps}"


async def NAME(ctx, task):
    return await ctx.step(refund, int(task))


def make_deps(run):
    if Path("down").exists():
        raise OSError("the database is down")
    return f"{run.owner} of {run.account} on {run.tags.get('plan')}"
"""


def write_shop(name="desk"):
    """Write NAME.py, whose team is NAME. Its `make_deps` fails while there is a file called "down"."""
    Path(f"{name}.py").write_text(CODE.replace("NAME", name), encoding="utf-8")
