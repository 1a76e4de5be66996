import pytest

from tests.cluster.fault_injection import write_team
from tests.cluster.servers import Temporal, Workers
from tests.support.model_server import prompt


@pytest.fixture
def postgres(_postgres):
    _postgres.empty()
    return _postgres


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as started:
        yield started


@pytest.fixture
def workers(postgres, temporal):
    with Workers(postgres, temporal) as started:
        yield started


@pytest.fixture
def team_name(request):
    """Name a team after its test, since Temporal remembers the workers of a queue from earlier tests."""
    return request.node.name.removeprefix("test_")[:25]


@pytest.fixture
def team(server, team_name):
    """Write a pipeline of three agents, each of which adds "+" to its input, and return the file's name."""
    server.says(lambda body: prompt(body) + "+")
    write_team(team_name)
    return f"{team_name}.yaml"
