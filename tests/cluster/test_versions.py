from pathlib import Path

from pydantic import create_model

from coterie import Agent, load, tool
from coterie._cluster.versions import version_of, versions_of


def version_of_pipeline(members, output_field):
    """Return the version of a team file, which is the same each time that the file is loaded."""
    agents = "agents: {a: A., b: {output: {properties: {" + output_field + ": int}}}}"
    Path("t.yaml").write_text(f"{agents}\nteam: {{pipeline: [{members}]}}", encoding="utf-8")
    version = version_of(load("t.yaml"))
    assert version_of(load("t.yaml")) == version
    return version


def test_teams_that_differ_in_any_way_have_different_versions():
    versions = {
        version_of_pipeline("a, b, a", "x"),
        version_of_pipeline("a, b, b", "x"),
        version_of_pipeline("a, b, b", "y"),
    }
    assert len(versions) == 3


def test_a_release_that_adds_a_field_changes_no_teams_version():
    later_agent = create_model("Agent", __base__=Agent, novel=(int, 0))
    version = version_of(Agent("a", "Hi."))
    assert version_of(later_agent("a", "Hi.")) == version
    assert version_of(later_agent("a", "Hi.", novel=1)) != version


def test_a_teams_version_includes_the_defaults_of_its_run():
    team = Agent("a", "Hi.")
    versions = versions_of(team)
    assert versions[1] != versions[2] == version_of(team)


def refund(dollars: float): ...


def is_large(dollars):
    return dollars > 100


def test_each_flag_of_a_tool_counts_in_the_version_once_it_is_set():
    def version(**flags):
        return version_of(Agent("a", tools=[tool(refund, **flags)]))

    settings = [
        {},
        {"price": 0.002},
        {"price": 0.003},
        {"always_rerun": True},
        {"was": "repay"},
        {"was": "give_back"},
        {"approval": True},
        {"approval": is_large},
        {"approval": lambda dollars: dollars > 5},
    ]
    assert len({version(**flags) for flags in settings}) == len(settings)
    assert version(price=0, always_rerun=False, was=[]) == version()
