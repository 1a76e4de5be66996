"""The files that `--trace` writes."""

from pathlib import Path


def test_every_command_that_drives_a_run_writes_its_trace(coterie):
    Path("t.py").write_text("def shout(text): return text.upper()", encoding="utf-8")
    coterie("run", "t.py:shout", "hi", "--id", "first")
    coterie("resume", "first", "--trace", "traces")
    coterie("rerun", "first", "--id", "second", "--trace", "traces")
    assert sorted(path.name for path in Path("traces").glob("*.log")) == ["first.log", "second.log"]


def test_traces_and_results_are_utf8_whatever_the_locale(coterie, team, server):
    server.says(lambda body: "a → b 😀")
    Path("in.csv").write_text("text\nGo.\n", encoding="utf-8")
    # Few machines have a cp1252 locale. ASCII lacks these characters too, and is Python's default here.
    legacy = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    coterie("run", team, "Go.", "--id", "r", "--trace", ".", env=legacy)
    for out in ("o.csv", "o.jsonl"):
        coterie("batch", team, "in.csv", "--task", "text", "--out", out, env=legacy)
    for file in ("r.log", "r_trace.md", "o.csv", "o.jsonl"):
        assert "a → b 😀" in Path(file).read_text(encoding="utf-8"), file
