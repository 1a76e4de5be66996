"""A trace says where a run went on with a changed team."""

from coterie import Agent, Pipeline, run
from coterie._trace.entries import list_entries
from coterie._trace.problems import find_problems
from coterie._types.run import record_of
from coterie.testing import ScriptedModel


async def test_the_change_has_an_entry_and_is_named_at_the_top():
    options = {"id": "r", "model": ScriptedModel(lambda request: "ok")}
    await run(Pipeline(Agent("a", "Old."), Agent("b")), "Go.", budget="1 call", **options)
    changed = Pipeline(Agent("a", "New."), Agent("b"))
    record = record_of(await run(changed, "Go.", budget="2 calls", allow_changes=True, **options))

    actions = [entry.action for entry in list_entries(record.events)]
    assert actions == ["replies", "goes on", "takes a changed team", "replies"]
    assert "changed" in [problem.kind for problem in find_problems(record)]
