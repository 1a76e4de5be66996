"""What the store notes of a batch's rows goes with their runs."""

from pathlib import Path

import pytest

from coterie import Agent, Runner, batch
from coterie.testing import ScriptedModel


@pytest.mark.sqlite
async def test_a_removed_rows_error_leaves_the_store():
    model = ScriptedModel(lambda request: "1" if "good" in request.messages[-1].text else "Xylophonequark.")
    done = await batch(Agent("a", output=int), [{"text": "good"}, {"text": "bad"}], task="text", model=model)
    assert "Xylophonequark" in done.rows[1].error

    async with Runner() as runner:
        await runner.delete(done.rows[1].id)

    assert b"ylophonequark" not in Path(".coterie/runs.db").read_bytes()
