from pathlib import Path

import pytest

from tests.support.model_server import Raw


@pytest.fixture(autouse=True)
def team_file():
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Greet.}", encoding="utf-8")


def test_a_file_is_refused_as_the_folder_for_traces(coterie, server):
    server.says("Hello.")
    assert coterie("run", "t.yaml", "Hi", "--trace", "t.yaml").returncode == 2


@pytest.mark.parametrize(("reply", "exit_status"), [("Hello.", 0), (Raw("no", 400), 1)])
def test_run_writes_both_files_however_it_ends(coterie, server, reply, exit_status):
    server.says(reply)

    result = coterie("run", "t.yaml", "Hi", "--trace", "out/traces", "--id", "../r", "--store", ":memory:")

    assert result.returncode == exit_status
    assert sorted(path.name for path in Path("out/traces").iterdir()) == ["_._r.log", "_._r_trace.md"]
    assert "| Greet." in Path("out/traces/_._r.log").read_text(encoding="utf-8")
