"""What stored runs and clusters are matched by stays as the first release had it.

If these fail, mend the code: `pinned.json` is never made again.
"""

import json
from pathlib import Path

import pytest

from tests.release_1 import gathering
from tests.store.format_1.more_teams import furnish

PINNED = json.loads((Path(__file__).parent / "pinned.json").read_bytes())


@pytest.fixture(autouse=True)
def _furnished(monkeypatch):
    monkeypatch.setenv("PATH", furnish())


def as_texts(schemas):
    """The order of a schema's keys is part of a request's hash."""
    return {name: json.dumps(each) for name, each in schemas.items()}


async def test_a_model_is_sent_the_released_tools_and_output_schemas():
    pytest.importorskip("scipy")
    found = await gathering.schemas()
    assert as_texts(found["tools"]) == as_texts(PINNED["tools"])
    assert as_texts(found["outputs"]) == as_texts(PINNED["outputs"])


async def test_each_failure_is_stored_under_its_released_kind():
    pytest.importorskip("mcp")
    assert await gathering.error_kinds() == PINNED["error_kinds"]


def test_a_team_keeps_its_released_cluster_version():
    assert gathering.cluster_versions() == PINNED["cluster_versions"]
