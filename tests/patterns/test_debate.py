"""The debate pattern."""

import csv

import pytest

from coterie import Agent, ConfigError, Context, Debate, OutputError, run
from coterie.testing import ScriptedModel
from tests.patterns.fakes import members_answering
from tests.support.journals import recorded

a = Agent("a")
b = Agent("b")
c = Agent("c")
judge = Agent("judge")


async def test_debaters_answer_alone_then_read_each_other_and_stop_on_agreement(every_api):
    model = ScriptedModel(a=["It is 4", "So 5"], b=["I say 5", "Still 5"])
    assert (await run(Debate(a, b, rounds=9, by="number"), "Sum?", model=model)).output == "So 5"
    assert [request.messages[0].text for request in model.requests[:2]] == ["Sum?", "Sum?"]
    assert "Your answer:\nIt is 4\n\nThe answer of debater 2:\nI say 5" in model.requests[2].messages[0].text


async def test_above_three_each_reads_its_neighbours_and_the_last_answers_are_counted():
    model = ScriptedModel(lambda request: {"d": "from-c"}.get(request.agent, f"from-{request.agent}"))
    done = await run(Debate(a, b, c, Agent("d"), Agent("e"), rounds=1), "Go.", model=model)
    assert done.output == "from-c"
    heard = model.requests[5].messages[0].text
    assert [f"from-{name}" in heard for name in "bce"] == [True, False, True]


async def test_sides_argue_every_round_and_the_judge_synthesises(every_api):
    model = ScriptedModel(lambda request: "The same.", judge="For wins.")
    done = await run(Debate(a, b, sides=["for", "against"], rounds=1, judge=judge), "Motion.", model=model)
    assert done.output == "For wins."
    assert model.requests[1].messages[0].text.endswith("Argue this side: against")
    assert len(model.requests) == 5
    assert "The case 'for':\nThe same." in model.requests[4].messages[0].text


async def test_a_debater_hears_the_others_whatever_its_prompt_and_the_wording_can_be_replaced():
    deaf = Agent("a", prompt="Solve: {task}")
    model = ScriptedModel(a=["1", "2"], b=["2", "2"])
    await run(Debate(deaf, b, prompts={"update": "Encore.\n{answers}"}), "Q", model=model)
    assert model.requests[2].messages[0].text.startswith("Solve: Q\n\nEncore.\nYour answer:\n1")
    with pytest.raises(ConfigError, match="Did you mean 'answers'"):
        Debate(a, b, prompts={"update": "{answer}"})


async def test_a_picking_judge_gives_a_debaters_own_answer_after_seeing_both_orders():
    def prefers_jam(request):
        text = request.messages[0].text
        return "1" if text.index("Jam.") < text.index("Tea.") else "2"

    model = ScriptedModel(a="Tea.", b="Jam.", judge=prefers_jam)
    done = await run(Debate(a, b, rounds=0, judge=judge, pick=True), "Which?", model=model)
    assert done.output == "Jam."
    assert done.usage_by_agent["judge"].calls == 2


async def test_a_picking_judge_reports_a_tie_exactly_where_its_two_orders_disagree(data):
    with (data / "judge_llmbar" / "verdicts.csv").open(encoding="utf-8") as file:
        everything = list(csv.DictReader(file))
    rows = [row for row in everything if row["winner"]]

    async def team(ctx: Context, rows):
        async def hold_debate(ctx: Context, row):
            async def recorded_judge(ctx: Context, question):
                order = ["1", "2"] if question.index("text-1") < question.index("text-2") else ["2", "1"]
                picked = row["winner"] if order[0] == "1" else row["winner_swapped"]
                return order.index(picked) + 1 if picked in order else "neither"

            return await ctx.run(
                Debate(*members_answering(["text-1", "text-2"]), rounds=0, judge=recorded_judge, pick=True),
                "Q",
            )

        return [await ctx.run(hold_debate, row, key=number) for number, row in enumerate(rows)]

    with pytest.raises(OutputError, match="The judge gave no verdict"):
        await run(team, [row for row in everything if not row["winner"]])
    done = await run(team, rows)
    tied = {
        note.path.split("[")[1].split("]")[0]
        for note in recorded("last", "note")
        if note.kind == "no_agreement"
    }
    assert tied == {str(number) for number, row in enumerate(rows) if row["winner"] != row["winner_swapped"]}
    assert all(
        out == f"text-{row['winner']}"
        for n, (out, row) in enumerate(zip(done.output, rows, strict=True))
        if str(n) not in tied
    )
    print(f"{len(tied)} ties in {len(rows)} verdicts")
