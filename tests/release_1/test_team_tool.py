"""A run of the first release whose tool takes a `Context` goes on once the tool has `team=True`."""

import gzip
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from coterie import Agent, ConfigError, Runner
from coterie._cluster.versions import predates_team_flag
from coterie._teamfile.code import ReferenceFinder
from tests.cluster.servers import Temporal, Workers
from tests.release_1.team_tool.make import HERE, TEAMS, paying
from tests.support.journals import until

RELEASED = (HERE / "shop.py.txt").read_text(encoding="utf-8")
UPGRADED = RELEASED.replace("@tool(approval=True)", "@tool(approval=True, team=True)")


def write_shop(source):
    Path("shop.py").write_text(source, encoding="utf-8")


def team_named(name):
    return ReferenceFinder(Path.cwd(), execute=True).find(f"shop.py:{name}")


def charges():
    return Path("charges.txt").read_text(encoding="utf-8").split()


@pytest.mark.sqlite
async def test_on_one_machine_it_is_refused_until_the_flag_is_added_and_then_repeats_nothing(server):
    server.says(paying)
    write_shop(RELEASED)
    with pytest.raises(ConfigError, match=r"tool\(team=True\)"):
        team_named("cashier")

    write_shop(UPGRADED)
    async with Runner(shutil.copyfile(HERE / "runs.db", "runs.db")) as runner:
        for name in TEAMS:
            [question] = (await runner.get(name)).questions
            done = await runner.resume(team_named(name), name, answers={question.id: "yes"})
            assert done.output == "Paid."
    assert charges() == ["8", "8"]
    assert len(server.requests) == 2


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_on_a_cluster_an_answer_is_enough_though_the_teams_file_has_changed(_postgres, coterie, server):
    server.says(paying)
    _postgres.empty()
    _postgres.sql(gzip.decompress((HERE / "runs.sql.gz").read_bytes()).decode())
    write_shop(UPGRADED)
    with Temporal() as temporal, Workers(_postgres, temporal) as workers:
        workers.start(*(f"shop.py:{name}" for name in TEAMS))
        for name in TEAMS:
            assert coterie("answer", name, "yes", "--store", _postgres.url).returncode == 0
        until(lambda: not _postgres.sql("SELECT 1 FROM coterie.runs WHERE status IN ('waiting', 'running')"))
    assert _postgres.sql("SELECT status FROM coterie.runs") == [("done",), ("done",)]
    assert charges() == ["8", "8"]
    assert len(server.requests) == 2
    assert "before its team had tool(team=True)" in Path("worker0.log").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", TEAMS)
def test_only_such_a_run_is_excused_from_its_version(name):
    def record(defaults=1, **placement):
        return SimpleNamespace(placement=placement, started=SimpleNamespace(defaults=defaults))

    write_shop(UPGRADED)
    team = team_named(name)
    assert predates_team_flag(record(), team)
    assert not predates_team_flag(record(format=2), team)
    assert not predates_team_flag(record(defaults=2), team)
    assert not predates_team_flag(record(), Agent("a", tools=["state", abs]))
    assert not predates_team_flag(record(), None)
