"""Random teams are edited at random under their waiting runs, and no call ever takes another's result."""

import asyncio
import itertools
import random
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

from coterie import Agent, Context, run, tool
from coterie.testing import ScriptedModel, call

SEEDS = [*range(10), 16, 161, 191, 285, 352]
KINDS = ("step", "step", "agent", "agent", "clerk", "ask", "approval", "team", "together")


@dataclass
class Line:
    """One line of a team function. Few names are shared by many lines, and each line has its own text."""

    kind: str
    name: str
    text: str
    lines: list = field(default_factory=list)


class Program:
    """A team, with all that it has bought and done. Every result says which call it is the result of."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.lines = [*self.new_lines(depth=0), Line("ask", "a", "last")]
        self.version = 0
        self.bought = Counter()
        self.done = Counter()
        self.approved = set()

    def new_lines(self, depth):
        return [self.new_line(depth) for _ in range(self.random.randint(1, 5 - depth))]

    def new_line(self, depth):
        kind = self.random.choice(KINDS if depth < 2 else KINDS[:-2])
        lines = self.new_lines(depth + 1) if kind in ("team", "together") else []
        return Line(kind, self.random.choice("ab"), f"t{next(self.numbers)}", lines)

    def edit(self, *, only_inserts):
        """Reword every prompt, rename every tool, and insert, remove or move a few lines."""
        self.version += 1
        for _ in range(self.random.randint(0, 3)):
            lines = self.random.choice(list(bodies_of(self.lines)))
            action = "insert" if only_inserts else self.random.choice(["insert", "remove", "move"])
            line = self.new_line(depth=1)
            if action != "insert" and lines:
                line = lines.pop(self.random.randrange(len(lines)))
                lines = self.random.choice(list(bodies_of(self.lines)))
            if action != "remove":
                lines.insert(self.random.randint(0, len(lines)), line)

    def reply(self, request):
        text = request.messages[0].text
        self.bought[text, len(request.messages)] += 1
        if request.tools and len(request.messages) == 1:
            return call(request.tools[0].name, text=text)
        return request.messages[-1].results[0].text if request.tools else text

    def tool(self, name, *, approval):
        def act(text: str) -> str:
            assert not approval or text in self.approved
            self.done[text] += 1
            return text

        names = [f"{name}{approval}{version}" for version in range(self.version + 1)]
        return tool(act, name=names[-1], was=names[:-1], approval=approval)

    def team(self, lines, name="team"):
        lines = deepcopy(lines)

        async def function(ctx: Context, task):
            return [pair for line in lines for pair in await self.perform(ctx, line)]

        return tool(function, name=name)

    async def perform(self, ctx, line):
        """Return the text of each line within this one, beside the result that it got."""
        if line.kind == "team":
            return await ctx.run(self.team(line.lines, f"team_{line.name}"), line.text)
        if line.kind == "together":
            results = await asyncio.gather(*(self.perform(ctx, each) for each in line.lines))
            return [pair for pairs in results for pair in pairs]
        if line.kind == "ask":
            result = await ctx.ask("Say it.", show=line.text)
        elif line.kind in ("step", "approval"):
            result = await ctx.step(self.tool(line.name, approval=line.kind == "approval"), line.text)
        else:
            tools = [self.tool("pay", approval=True)] if line.kind == "clerk" else []
            result = await ctx.run(Agent(line.kind + line.name, f"v{self.version}", tools=tools), line.text)
        return [[line.kind, line.text, result]]

    def answer(self, question):
        if question.kind == "question":
            return question.show
        self.approved.add(question.show["text"] if isinstance(question.show, dict) else question.show[0])
        return True

    async def go_on(self, **options):
        model = ScriptedModel(self.reply)
        return await run(self.team(self.lines), "Go.", id="r", model=model, **options)


def bodies_of(lines):
    yield lines
    for line in lines:
        if line.kind in ("team", "together"):
            yield from bodies_of(line.lines)


async def finish_under_deploys(program, *, only_inserts):
    """Answer one question at a time, with a deploy before some. Return the run and each question answered."""
    result = await program.go_on()
    answered = []
    while result.status == "waiting":
        is_deployed = program.version < 3 and program.random.random() < 0.6
        if is_deployed:
            program.edit(only_inserts=only_inserts)
        question = program.random.choice(result.questions)
        answered.append(question)
        result = await program.go_on(
            answers={question.id: program.answer(question)}, allow_changes=is_deployed
        )
    assert (await program.go_on()).output == result.output
    return result, answered


@pytest.mark.parametrize("seed", SEEDS)
async def test_with_insertions_nothing_is_mixed_up_bought_done_or_asked_twice(seed):
    program = Program(seed)
    result, answered = await finish_under_deploys(program, only_inserts=True)
    assert [text for _, text, _ in result.output] == [got for _, _, got in result.output]
    assert set(program.bought.values()) | set(program.done.values()) <= {1}
    assert len({str(question.show) for question in answered}) == len(answered)
    assert {question.kind for question in answered} <= {"question", "approval"}
    assert result.warnings == []


@pytest.mark.parametrize("seed", SEEDS)
async def test_with_any_edits_no_call_takes_anothers_result_or_acts_twice_unasked(seed):
    program = Program(seed)
    result, answered = await finish_under_deploys(program, only_inserts=False)
    # An agent that takes the place of a removed use of itself is that use with an edited input, and warns so.
    mixed_up = [kind for kind, text, got in result.output if text != got]
    assert set(mixed_up) <= {"agent", "clerk"}
    assert len(mixed_up) <= len(result.warnings)
    asked_again = str([question.show for question in answered if question.kind == "repeat"])
    assert all(times == 1 or f"'{text}'" in asked_again for text, times in program.done.items())
