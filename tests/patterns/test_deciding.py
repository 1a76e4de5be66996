"""Vote and Debate."""

import csv
import json

import pytest
from pydantic import BaseModel

from coterie import Agent, ConfigError, Context, Debate, ModelError, OutputError, Vote, run
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.support.journals import notes, recorded

a, b, c, judge = (Agent(name) for name in ("a", "b", "c", "judge"))


def saying(answers, asked=None):
    def voter(answer):
        async def member(ctx: Context, task):
            if asked is not None:
                asked.append(answer)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return member

    return [voter(answer) for answer in answers]


@pytest.mark.parametrize(
    ("answers", "fields", "winner", "asked"),
    [
        ([" Paris", "paris ", "Rome"], {}, " Paris", 2),
        (["x", "y", "y"], {}, "y", 3),
        (["x", "y"], {"stop": "all"}, "x", 2),
        (["x", "x", "y"], {"stop": "all"}, "x", 3),
        (["x"] * 40, {"stop": "confident"}, "x", 4),
        (["x"] * 40, {}, "x", 20),
        (["x", "y", "y"], {"weights": [3, 1, 1]}, "x", 1),
        (["", None, KeyError(), "z"], {}, "z", 4),
        (
            ["It is 7.", "So 3+4 makes $1,200.00", "#### 1200 (not 5)"],
            {"by": "number"},
            "So 3+4 makes $1,200.00",
            3,
        ),
        (
            [{"ship": False, "why": 1}, {"ship": False, "why": 2}, {"ship": True}],
            {"by": "ship"},
            {"ship": False, "why": 1},
            2,
        ),
        ([{"z": 0}, {"a": 1, "b": 2}, {"b": 2, "a": 1}], {}, {"a": 1, "b": 2}, 3),
        (["four", "4", "4"], {"by": int}, "4", 2),
        (["abc", "de", "fg"], {"by": len}, "de", 3),
    ],
)
def test_the_most_common_answer_wins_with_no_more_ballots_than_needed(answers, fields, winner, asked):
    log = []
    assert on_a_fake_clock(Vote(*saying(answers, log), **fields), "Go.")[0] == winner
    assert len(log) == asked


async def test_ties_checks_and_total_abstention_are_never_silent(every_api):
    class Verdict(BaseModel):
        ship: bool

    team = Vote(a, samples=4, stop="all", check=lambda text: text != "bad")
    assert (await run(team, "Go.", model=ScriptedModel("bad", "bad", "x", "y"))).output == "x"
    assert [kind for kind, _ in notes()] == ["check", "check", "tie"]
    with pytest.raises(OutputError, match="Every member abstained"):
        await run(Vote(a, b), "Go.", model=ScriptedModel(lambda request: ModelError("down")))
    with pytest.raises(ConfigError, match="no field 'shp'. Did you mean 'ship'"):  # noqa: RUF043
        await run(Vote(Agent("a", output=Verdict), by="shp"), "Go.", model=ScriptedModel({"ship": True}))


async def test_proposals_are_voted_on_without_their_authors_names(every_api):
    model = ScriptedModel(a=["Tea.", "2"], b=["Jam.", {"value": 2}], c=["tea."])
    assert (await run(Vote(a, b, c, on="proposals"), "Name it.", model=model)).output == "Jam."
    assert "Proposal 1:\nTea.\n\nProposal 2:\nJam.\n\nWhich" in model.requests[-1].messages[0].text


def test_on_recorded_samples_confident_is_cheap_and_decided_agrees_with_all(data):
    rows = [
        json.loads(line)
        for path in sorted(data.glob("vote_samples/*.jsonl"))
        for line in path.read_bytes().splitlines()
    ]
    right, asked = 0, []
    for row in rows:
        answers = [answer for answer, _ in row["all_answers"][:40]]
        right += (
            on_a_fake_clock(Vote(*saying(answers, asked), stop="confident"), "Q")[0] == row["gold_answer"]
        )
        decided, everyone = (
            on_a_fake_clock(Vote(*saying(answers), stop=stop), "Q")[0] for stop in ("decided", "all")
        )
        assert decided == everyone
    print(f"{right} of {len(rows)} right, with {len(asked) / len(rows):.2f} samples a question")
    assert (len(rows), right >= 259, len(asked) / len(rows) <= 13.6) == (330, True, True)


async def test_debaters_answer_alone_then_read_each_other_and_stop_on_agreement(every_api):
    model = ScriptedModel(a=["It is 4", "So 5"], b=["I say 5", "Still 5"])
    assert (await run(Debate(a, b, rounds=9, by="number"), "Sum?", model=model)).output == "So 5"
    assert [request.messages[0].text for request in model.requests[:2]] == ["Sum?", "Sum?"]
    assert "Your answer:\nIt is 4\n\nThe answer of debater 2:\nI say 5" in model.requests[2].messages[0].text


async def test_above_three_each_reads_its_neighbours_and_the_last_answers_are_counted():
    model = ScriptedModel(lambda request: {"d": "from-c"}.get(request.agent, f"from-{request.agent}"))
    assert (
        await run(Debate(a, b, c, Agent("d"), Agent("e"), rounds=1), "Go.", model=model)
    ).output == "from-c"
    heard = model.requests[5].messages[0].text
    assert [f"from-{name}" in heard for name in "bce"] == [True, False, True]


async def test_sides_argue_every_round_and_the_judge_synthesises(every_api):
    model = ScriptedModel(lambda request: "The same.", judge="For wins.")
    assert (
        await run(Debate(a, b, sides=["for", "against"], rounds=1, judge=judge), "Motion.", model=model)
    ).output == "For wins."
    assert model.requests[1].messages[0].text.endswith("Argue this side: against")
    assert (len(model.requests), "The case 'for':\nThe same." in model.requests[4].messages[0].text) == (
        5,
        True,
    )


async def test_a_picking_judge_reports_a_tie_exactly_where_its_two_orders_disagree(data):
    with (data / "judge_llmbar" / "verdicts.csv").open(encoding="utf-8") as file:
        everything = list(csv.DictReader(file))
    rows = [row for row in everything if row["winner"]]

    async def team(ctx: Context, rows):
        async def hearing(ctx: Context, row):
            async def recorded_judge(ctx: Context, question):
                order = ["1", "2"] if question.index("text-1") < question.index("text-2") else ["2", "1"]
                picked = row["winner"] if order[0] == "1" else row["winner_swapped"]
                return order.index(picked) + 1 if picked in order else "neither"

            return await ctx.run(
                Debate(*saying(["text-1", "text-2"]), rounds=0, judge=recorded_judge, pick=True), "Q"
            )

        return [await ctx.run(hearing, row, key=number) for number, row in enumerate(rows)]

    with pytest.raises(OutputError, match="The judge gave no verdict"):
        await run(team, [row for row in everything if not row["winner"]])
    done = await run(team, rows)
    tied = {note.path.split("[")[1].split("]")[0] for note in recorded("last", "note") if note.kind == "tie"}
    assert tied == {str(number) for number, row in enumerate(rows) if row["winner"] != row["winner_swapped"]}
    assert all(
        out == f"text-{row['winner']}"
        for n, (out, row) in enumerate(zip(done.output, rows, strict=True))
        if str(n) not in tied
    )
    print(f"{len(tied)} ties in {len(rows)} verdicts")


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
    assert (done.output, done.usage_by_agent["judge"].calls) == ("Jam.", 2)
