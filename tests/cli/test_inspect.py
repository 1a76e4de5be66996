import json
import re
import subprocess
import sys
from pathlib import Path

from coterie import load, run_sync
from tests.support.model_server import Say


def test_check_finds_mistakes_without_running_code(coterie):
    Path("work.py").write_text("open('ran', 'w')\ndef search(q): ...\nclass Out: ...", encoding="utf-8")
    text = (
        "model: openai-chat:m\nagents:\n  a: {tools: work.py:search, output: work.py:Out, prompt: '{topic}'}"
    )
    Path("t.yaml").write_text(text, encoding="utf-8")
    Path("bad.yaml").write_text(text.replace("search", "serach"), encoding="utf-8")
    bound = "Model calls: at most 12, if every answer is unfit and is asked for twice more."
    good = coterie("check", "t.yaml", "--set", "topic=x")
    assert (good.returncode, good.stdout) == (0, f"t.yaml is valid.\nModels: openai-chat:m\n{bound}\n")
    assert "OPENAI_API_KEY is not set" in good.stderr
    for file, message in (("t.yaml", "--set topic="), ("bad.yaml", "Did you mean 'search'")):
        bad = coterie("check", file)
        assert bad.returncode == 2
        assert re.search(f"{file}:3: .*{message}", bad.stderr)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.yaml", "t.yaml", "work.py"]


def test_schema_describes_the_fields(coterie):
    schema = json.loads(coterie("schema").stdout)
    assert schema["$defs"]["agent"]["anyOf"][0]["properties"]["max_turns"]["default"] == 10


def test_reading_commands_make_no_store(coterie):
    assert "There are no runs" in coterie("runs").stderr
    assert (coterie("show", "last").returncode, coterie("runs", "--json").stdout) == (2, "[]\n")
    assert list(Path().iterdir()) == []


def test_runs_lists_the_newest_first_and_show_finds_them(coterie, team, server):
    server.says(lambda body: "Words.")
    for id in ("ab", "abc", "abd", "x1"):
        run_sync(load(team), f"Task {id}", id=id)
    assert re.findall(
        r"^(\w+) +done .* team +Task \1 +2 +\$0.00\d\d", coterie("runs").stdout, re.MULTILINE
    ) == [
        "x1",
        "abd",
        "abc",
        "ab",
    ]
    assert [each["id"] for each in json.loads(coterie("runs", "--json", "--limit", "1").stdout)] == ["x1"]
    for name, id in (("last", "x1"), ("x", "x1"), ("ab", "ab")):
        assert coterie("show", name).stdout.startswith(f"Run {id}  done\nTask: Task {id}\n")
    for name, message in (
        ("a", "could be any of: ab, abc, abd"),
        ("%", "There is no run '%'"),
        ("lsat", "`coterie runs` lists them, and 'last' names the newest"),
    ):
        refused = coterie("show", name)
        assert (refused.returncode, message in refused.stderr) == (2, True)


def test_show_gives_the_tree_and_every_event(coterie, team, server):
    server.says(Say(calls=[("ghost", {})]), "Notes.", "The answer.")
    run_sync(load(team), "Go.")
    tree = re.sub(r"  \d+\.\d s, \d+ tokens, \$[\d.]+", "", coterie("show", "last").stdout)
    assert tree.splitlines()[3:12] == [
        "! retry at pipeline/first: Asking again: it called a tool, and none can be called now.",
        re.search(r"first spent most: \$[\d.]+, \d+% of the run\.", tree)[0],
        "",
        "pipeline",
        "├─ first",
        "│  ├─ model#1  ghost({})",
        "│  ├─ Asking again: it called a tool, and none can be called now.",
        "│  └─ model#2  Notes.",
        "└─ second  The answer.",
    ]
    data = json.loads(coterie("show", "last", "--format", "json").stdout)
    replies = [event for event in data["events"] if event["type"] == "reply"]
    assert (data["output"], data["usage_by_agent"]["first"]["calls"]) == ("The answer.", 2)
    assert replies[2]["request"]["messages"][0]["text"] == server.requests[2]["messages"][1]["content"]


def test_check_looks_at_the_model_that_it_is_given(coterie, team):
    assert "\nModels: ollama:other\n" in coterie("check", team, "--model", "ollama:other").stdout


def test_a_task_without_quotes_gets_a_hint_and_no_summary_is_cut(coterie):
    done = coterie("run", "t.yaml", "What", "is", "it")
    assert done.returncode == 2 and "Put quotes around" in done.stderr
    assert "..." not in coterie("--help").stdout.partition("Commands:")[2]


def test_ctrl_c_while_the_command_tidies_up_prints_no_traceback():
    program = """if True:
        import atexit, signal
        from coterie.__main__ import main
        atexit.register(lambda: signal.raise_signal(signal.SIGINT))
        main()
    """
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True)
    assert done.stdout.startswith("coterie ") and done.stderr == ""
