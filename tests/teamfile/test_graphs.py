"""The short forms of a graph."""

import pytest

from coterie import ConfigError
from tests.teamfile.samples import load_yaml
from tests.teamfile.test_schema import is_valid

AGENTS = "agents: {a: One., b: Two., c: Three.}\nteam:\n  graph: "


def tasks_of(graph):
    tasks = load_yaml(AGENTS + graph).team.tasks
    return {name: (task.member.name, list(task.needs)) for name, task in tasks.items()}


@pytest.mark.parametrize(
    "graph",
    [
        "{tasks: {a: a, b: {member: b, needs: [a]}, c: {member: c, needs: [a, b]}}}",
        "{a: a, b: {member: b, needs: [a]}, c: {member: c, needs: [a, b]}}",
        "{a: [], b: {needs: [a]}, c: {needs: [a, b], description: Join them.}}",
        "\n    a:\n    b: [a]\n    c: [a, b]",
        "{budget: 9 calls, tasks: {a: [], b: [a], c: [a, b]}}",
    ],
)
def test_each_form_gives_the_same_graph(graph):
    assert tasks_of(graph) == {"a": ("a", []), "b": ("b", ["a"]), "c": ("c", ["a", "b"])}
    assert is_valid(AGENTS + graph)


def test_a_task_with_an_agents_name_keeps_the_member_that_it_is_given():
    graph = "{tasks: {a: b, b: {pipeline: [a, c]}, c: {member: a}}}"
    assert tasks_of(graph) == {"a": ("b", []), "b": ("pipeline", []), "c": ("a", [])}


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("{a: [], b: a}", "does 'a' do the task 'b', or come before it"),
        ("{a: [], budget: 9 calls}", "put the tasks under `tasks:`"),
        ("{brief: a}", "put the tasks under `tasks:`"),
        ("{a: [], b: [d]}", "'b' needs 'd', which is no task"),
        ("{draft: {needs: a}, a: []}", "member: is required"),
        ("[a, b]", "should be a mapping"),
    ],
)
def test_a_graph_that_is_unclear_is_refused(graph, complaint):
    with pytest.raises(ConfigError, match=f"t.yaml:3: .*{complaint}"):
        tasks_of(graph)
