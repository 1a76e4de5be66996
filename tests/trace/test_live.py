from pathlib import Path

import pytest


@pytest.fixture
def progress_for(coterie, server):
    """Return a function that gives what `coterie run` prints as one reply streams."""

    def run(reply):
        Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Answer.}", encoding="utf-8")
        server.says(reply)
        return coterie("run", "t.yaml", "x").stderr

    return run


@pytest.mark.parametrize(
    "reply",
    ['{"a": 1} is wrong, so use {"a": 2}', '{"version": 1.10, "n": 1, "n": 2}', "    if x:\n        5*6*7"],
)
def test_a_streamed_reply_loses_nothing_that_was_written(progress_for, reply):
    assert f"\n{reply}\n" in progress_for(reply)


def test_a_reply_that_is_one_json_object_has_a_line_for_each_field(progress_for):
    assert "\ncity: Oslo\nscore: 1.5\n" in progress_for('{"city": "Oslo", "score": 1.5}')
