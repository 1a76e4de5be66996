"""An invented quote or file is never passed on."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

from coterie import (
    Agent,
    Attachment,
    Citation,
    ConfigError,
    Context,
    Files,
    OutputError,
    Pipeline,
    load,
    run,
)
from coterie._documents.quotes import find_quote
from coterie._documents.readers import Text
from coterie.testing import ScriptedModel, call
from tests.support.documents import pdf, photo, saved

TRUE = {"file": "hr/leave.md", "quote": "25 days of holiday"}


@dataclass(frozen=True)
class Point:
    sources: dict[str, tuple[Citation, ...]]


class Answer(BaseModel, frozen=True):
    points: list[Point]


@pytest.fixture
def files():
    saved("docs/hr/leave.md", "# Leave\r\nStaff get 25 days\r\nof   holiday.\r\n")
    saved("docs/lease.pdf", pdf("Terms.", "The rent is 1,500 a month."))
    saved("docs/.env", "25 days of holiday")
    saved("outside.md", "25 days of holiday")
    return Files("docs")


async def test_citations_anywhere_in_an_output_get_their_lines_or_page(files):
    given = [TRUE | {"page": 7}, {"file": "./lease.pdf, page 1", "quote": "rent is 1,500"}]
    model = ScriptedModel({"points": [{"sources": {"a": given}}]})
    agent = Agent("a", tools=[files], output=Answer)
    done = await run(agent, "x", model=model)
    assert done.output.points[0].sources["a"] == (
        Citation("hr/leave.md", "25 days of holiday", lines=(2, 3)),
        Citation("lease.pdf", "rent is 1,500", page=2),
    )
    assert list(model.requests[0].output["$defs"]["Citation"]["properties"]) == ["file", "quote"]
    Path("docs/lease.pdf").unlink()
    assert (await run(agent, "x", model=model, id=done.id)).output == done.output


@pytest.mark.parametrize(
    ("invented", "reason"),
    [
        (
            {"file": "hr/leaves.md", "quote": "Tea"},
            "no file 'hr/leaves.md' to cite. Did you mean 'hr/leave.md'?",
        ),
        ({"file": "../outside.md"}, "is not from '../outside.md'. Its file is 'hr/leave.md'."),
        ({"file": ".env"}, "is not from"),
        ({"file": "hr"}, "is not from"),
        ({"file": "a\0b"}, "a\\x00b"),
        ({"file": "lease.pdf"}, "is not from 'lease.pdf'"),
        ({"quote": "30 days of holiday"}, "is not in hr/leave.md"),
        ({"quote": " "}, "is not in hr/leave.md"),
        ({"file": "photo.png", "quote": "Teal"}, "photo.png has no text"),
    ],
)
async def test_an_invented_one_is_sent_back_and_never_passed_on(files, invented, reason):
    agent = Agent("a", tools=[files], output=Citation)
    model = ScriptedModel(TRUE | invented, TRUE)
    assert (await run(agent, photo(), model=model)).output.lines == (2, 3)
    assert reason in model.requests[1].messages[-1].text

    stubborn = ScriptedModel(a=lambda request: TRUE | invented)
    with pytest.raises(OutputError):
        await run(Pipeline(agent, Agent("next")), photo(), model=stubborn)
    assert [request.agent for request in stubborn.requests] == ["a"] * 3


@pytest.mark.parametrize(
    ("text", "quote", "is_there"),
    [
        ("It is \u201cof\ufb01cial\u201d.", 'is "official"', True),
        ("a well\u00adknown hy\u00adphen", "well-known hyphen", True),
        ("假期为二十\n五天。", "二十五天", True),
        ("Cafe\u0301 open", "Café open", True),
        ("25 days", "5 days", False),
        ("25 days or 5 days", "5 days", True),
        ("1,500 euros", "500 euros", False),
        ("pay 1,500", "pay 1", False),
        ("It is unsafe.", "safe", False),
        ("It is safe.", "it is safe", False),
        ("a.c", "abc", False),
        ("Yes.", ".", False),
        ("inter-\nnational trade", "international trade", True),
        ("Total:12 ( net )", "Total: 12 (net)", True),
        ("It ends.5 days later", "5 days later", True),
        ("Widget 1 25.00", "Widget 125.00", False),
        ("Widget 125.00", "Widget 1 25.00", False),
        ("see 1. 5 days", "1.5 days", False),
        ("2\n50 days", "250 days", False),
        ("2-\n50 days", "250 days", False),
        ("not able", "notable", False),
        ("-500 EUR", "500 EUR", False),
        ("1 500 EUR", "500 EUR", False),
        ("up .5%", "5%", False),
        ("non-refundable", "refundable", False),
        ("You can't", "You can", False),
        ("二十五天", "五天", False),
        ("असंभव है", "भव है", False),
    ],
)
def test_only_spacing_and_typesetting_may_differ(text, quote, is_there):
    assert bool(find_quote(Text([text]), quote)) == is_there


async def test_an_attachment_can_be_cited():
    lease = Attachment(pdf("Terms.", "No pets."), name="lease.pdf")
    model = ScriptedModel({"file": "lease.pdf", "quote": "No pets."})
    assert (await run(Agent("a", output=Citation), ["Pets?", lease], model=model)).output.page == 2


async def test_a_writer_can_cite_what_an_agent_team_code_or_a_step_has_found(files):
    writer = Agent("writer", output=Citation)

    async def in_team_code(ctx: Context, task):
        return await ctx.run(writer, await files.passages(task))

    async def in_a_step(task: str) -> list[str]:
        return [hit.text for hit in await files.passages(task)]

    for team in (
        Pipeline(Agent("finder", tools=[files]), writer),
        in_team_code,
        Pipeline(in_a_step, writer, keep_task=True),
    ):
        model = ScriptedModel(finder=[call("search_files", words="holiday"), "Found."], writer=TRUE)
        assert (await run(team, "holiday", model=model)).output.lines == (2, 3)


async def test_with_nothing_to_check_against_it_is_an_error_at_once():
    model = ScriptedModel(TRUE)
    with pytest.raises(ConfigError, match="has nothing to check that against"):
        await run(Agent("a", output=Citation), "x", model=model)


async def test_a_rerun_checks_a_citation_against_the_file_as_it_is_now(files):
    agent = Agent("a", tools=[files], output=Citation)
    first = await run(agent, "x", model=ScriptedModel(TRUE))
    saved("docs/hr/leave.md", "Staff get 30 days of holiday.")
    again = await run(agent, "x", model=ScriptedModel(TRUE | {"quote": "30 days"}), reuse=first.id)
    assert again.output == Citation("hr/leave.md", "30 days", lines=(1, 1))


async def test_a_team_file_names_the_type(files):
    saved(
        "team.yaml",
        "agents:\n  a:\n    tools: [{files: docs}]\n    output: {properties: {sources: {items: citation}}}",
    )
    done = await run(load("team.yaml"), "x", model=ScriptedModel({"sources": [TRUE]}))
    assert done.output["sources"][0].lines == (2, 3)


@pytest.mark.model
def test_the_questions_example_answers_on_the_embedded_model(coterie):
    saved("handbook/hours.md", "The office opens at nine and closes at five.")
    saved("handbook/lease.pdf", pdf("Terms of the lease.", "The rent is 900 euros a month."))
    coterie("new", "questions")
    options = ["--set", "folder=handbook", "--model", "local:HuggingFaceTB/SmolLM2-360M-Instruct", "--json"]
    done = json.loads(coterie("run", "questions.py:team", "How much is the rent?", *options).stdout)
    assert (done["output"]["source"]["file"], done["output"]["source"]["page"]) == ("lease.pdf", 2)
    assert "900" in done["output"]["answer"]
    assert done["warnings"] == []
