"""The command `coterie memory`."""

import json
from pathlib import Path

from coterie import Memory


async def test_the_command_lists_searches_and_forgets(coterie):
    assert coterie("memory").stderr.startswith("There are no memories")
    assert not Path(".coterie").exists()

    id = await Memory(scope="a").remember("green \x1b[31m tea")
    await Memory(scope="a").learn("city", "Oslo")
    await Memory(scope="b").remember("black tea")
    scopes = json.loads(coterie("memory", "--json").stdout)
    assert [(row["scope"], row["facts"]) for row in scopes] == [("a", 1), ("b", 0)]

    listed = coterie("memory", "list", "--scope", "a").stdout
    assert 'city = "Oslo"' in listed
    assert "\x1b" not in listed
    assert "black" not in listed

    found = json.loads(coterie("memory", "search", "tea", "--scope", "a", "--json").stdout)
    assert [record["id"] for record in found] == [id]

    for arguments, message in (
        (["search", "tea"], "Name a scope"),
        (["forget", "--scope", "a"], "or --all"),
        (["forget", id, "--scope", "b"], "holds nothing"),
    ):
        refused = coterie("memory", *arguments)
        assert refused.returncode == 2
        assert message in refused.stderr

    assert coterie("memory", "forget", id, "city", "--scope", "a").stderr.startswith("Forgot 2 in scope 'a'.")
    assert coterie("memory", "forget", "--all").stderr.startswith("Forgot 1 in scope 'b'.")
