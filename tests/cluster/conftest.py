import pytest

from tests.cluster.servers import Postgres, Temporal, Workers


@pytest.fixture(scope="session")
def servers():
    with Postgres() as postgres, Temporal() as temporal:
        yield postgres, temporal


@pytest.fixture
def postgres(servers):
    servers[0].empty()
    return servers[0]


@pytest.fixture
def workers(postgres, servers):
    with Workers(*servers) as started:
        yield started
