"""Patterns that were given no name are numbered where their names would clash."""

import pytest

from coterie import (
    Agent,
    ConfigError,
    Debate,
    Dispatch,
    Parallel,
    Pipeline,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    run_sync,
)
from coterie.testing import ScriptedModel
from tests.teamfile.samples import load_yaml

A, B = Agent("a"), Agent("b")


def names(pattern):
    return [member.name for member in pattern.members]


@pytest.mark.parametrize("pattern", [Parallel, Dispatch, Supervisor, Swarm, RoundTable, Debate, Vote])
def test_unnamed_patterns_are_numbered(pattern):
    team = pattern(Pipeline(A), A, Pipeline(B), Parallel(A), Pipeline(A, B))
    assert names(team) == ["pipeline", "a", "pipeline_2", "parallel", "pipeline_3"]


def test_a_merge_reads_each_by_its_number():
    team = Parallel(Pipeline(A), Pipeline(B), merge=Agent("m", prompt="{pipeline}, {pipeline_2}"))
    model = ScriptedModel(a=["One"], b=["Two"], m=["Both."])
    run_sync(team, "Go.", model=model)
    assert model.requests[-1].messages[-1].text == "One, Two"


def test_team_files_and_the_patterns_in_them_are_numbered():
    loaded = load_yaml("agents: {a: Hi.}\nteam: {parallel: [pipeline: [a], pipeline: [a, a]]}")
    assert names(loaded.team) == ["pipeline", "pipeline_2"]
    assert names(Parallel(loaded, loaded)) == ["parallel", "parallel_2"]


def test_a_name_that_was_given_is_kept():
    team = Parallel(Pipeline(A), Pipeline(B, name="pipeline"), Agent("pipeline_2"))
    assert names(team) == ["pipeline_3", "pipeline", "pipeline_2"]
    with pytest.raises(ConfigError, match="two are called 'x'"):
        Parallel(Pipeline(A, name="x"), Pipeline(B, name="x"))


def test_names_that_never_clashed_stay_as_they_are():
    one = Pipeline(A)
    assert names(Vote(one, one)) == ["pipeline", "pipeline"]
    assert names(Pipeline(Pipeline(A), Pipeline(B))) == ["pipeline", "pipeline"]
