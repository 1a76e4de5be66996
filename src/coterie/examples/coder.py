# A coder that works on a copy of your project, and is not done until the project's tests pass.
#
#   coterie run coder.py:team "Add a --verbose option." --set folder=project --model anthropic:NAME
#   coterie diff last
#   coterie apply last
#
# It needs the `workspace` extra, bubblewrap, and a model that is good at tools. Your folder changes only when
# you apply. Read the diff first, since changing a test is one way to pass it.

from coterie import Agent, Context, Workspace

INSTRUCTIONS = (
    "You change a software project. Read the code that matters before you edit it, and keep to its style. "
    "Run the tests as you go, and never weaken one. End with a short account of what you changed."
)


async def team(ctx: Context, task: str) -> str:
    # Commands have no network. They see this Python and its packages; list any other tools in `mounts`.
    workspace = Workspace(ctx.values.get("folder", "."), timeout=300)
    test_command = ctx.values.get("tests", "python -m pytest -q")

    async def tests_pass(ctx: Context, account: str) -> str | None:
        """The tests are run here, whatever the coder says of them. A text sends the coder back to work."""
        result = await ctx.step(workspace.run, test_command)
        return f"`{test_command}` fails:\n{result.output}" if result.exit_code else None

    coder = Agent("coder", INSTRUCTIONS, tools=[workspace], checks=[tests_pass], max_turns=40)
    return await ctx.run(coder, f"{task}\n\nThe tests are run with `{test_command}`.")
