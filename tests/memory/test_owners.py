"""Each owner has a memory of their own, which the host can read and forget."""

import json

import pytest

from coterie import Agent, ConfigError, Context, CoterieError, Memory, replay, run, run_sync
from coterie.testing import ScriptedModel

aide = Agent("aide", memory=Memory())
# Its answer is its prompt, with whatever was recalled.
parrot = ScriptedModel(lambda request: request.messages[-1].text)


async def ask(**options):
    quiet = Agent("aide", memory=Memory(record=False))
    return (await run(quiet, "What is my dog called?", model=parrot, **options)).output


async def tell(**options):
    return await run(aide, "My dog is Biscuit.", model=ScriptedModel("Noted."), **options)


async def test_an_owner_recalls_their_own_memory_and_nobody_else_does():
    told = await tell(owner="ada")
    assert "Biscuit" in await ask(owner="ada")
    assert "Biscuit" in await ask(owner="ada", values={"user": "ada"})
    for options in ({}, {"owner": "bob"}, {"values": {"user": "ada"}}):
        assert "Biscuit" not in await ask(**options)
    assert (await replay(aide, told.id)).output == "Noted."


async def test_no_user_value_or_owners_name_leads_to_another_owners_memory():
    await tell(owner="ada")
    await tell(owner="ada", values={"user": "x"})
    await tell(values={"user": "ada"})
    for user in ("ada", "x", "owner:ada", "../owner:ada"):
        assert "Biscuit" not in await ask(owner="bob", values={"user": user})
    assert "Biscuit" not in await ask(owner="ada/user:x")


async def test_a_user_value_divides_an_owners_memory():
    await tell(owner="acme", values={"user": "ada"})
    assert "Biscuit" in await ask(owner="acme", values={"user": "ada"})
    assert "Biscuit" not in await ask(owner="acme", values={"user": "bob"})


@pytest.mark.parametrize(
    ("scope", "name", "owner"),
    [("{name}", "owner:ada", None), ("{name}", "owner:ada", "bob"), ("owner:{name}", "ada", "bob")],
)
async def test_a_value_cannot_fill_in_another_owners_scope(scope, name, owner):
    model = ScriptedModel()
    with pytest.raises(ConfigError, match=r"belongs to others|another owner's"):
        await run(
            Agent("a", memory=Memory(scope=scope)), "x", values={"name": name}, owner=owner, model=model
        )
    assert model.requests == []


async def read_city(task: str) -> str:
    return await Memory().fact("city", "unknown")


async def read_city_as_team(ctx: Context, task: str) -> str:
    return await Memory().fact("city", "unknown")


def start_a_run(task: str) -> str:
    return run_sync(read_city_as_team, task).output


@pytest.mark.parametrize("team", [read_city, read_city_as_team, start_a_run])
async def test_a_rerun_is_the_owners_and_reads_again_what_was_forgotten(team):
    await Memory().learn("city", "Paris")
    await Memory(scope="owner:ada").learn("city", "Oslo")
    first = await run(team, "x", owner="ada")
    assert first.output == "Oslo"
    assert (await run(team, "x", reuse=first.id)).output == "Oslo"
    await Memory().forget_owner("ada")
    assert (await run(team, "x", reuse=first.id)).output == "unknown"


@pytest.mark.parametrize("owner", ["ada", "a/{b}%"])
async def test_the_host_reads_and_forgets_all_of_one_owners_memories(owner):
    async def learn(task: str) -> None:
        await Memory().learn("pets", ["Biscuit"])

    await run(learn, "x", owner=owner)
    await tell(owner=owner, values={"user": "x"})
    await tell(owner=f"{owner}2")
    episode, fact = await Memory().read_owner(owner)
    assert episode["text"] == "Asked: My dog is Biscuit.\nAnswered: Noted."
    assert (fact["key"], fact["value"]) == ("pets", ["Biscuit"])
    assert await Memory(scope=fact["scope"]).facts() == {"pets": ["Biscuit"]}

    assert await Memory().forget_owner(owner) == 2
    assert await Memory().read_owner(owner) == []
    assert len(await Memory().read_owner(f"{owner}2")) == 1


async def test_a_step_cannot_reach_another_owner_by_name():
    async def by_scope(task: str):
        return await Memory(scope="owner:ada").facts()

    async def as_host(task: str):
        return await Memory().read_owner("ada")

    for step, message in ((by_scope, "another owner's"), (as_host, "outside any run")):
        with pytest.raises(CoterieError, match=message):
            await run(step, "x", owner="bob")


@pytest.mark.parametrize("owner", [None, "", 17])
async def test_forgetting_needs_an_owners_name(owner):
    with pytest.raises(ConfigError, match="owner is text"):
        await Memory().forget_owner(owner)


async def test_the_command_lists_and_forgets_one_owners_scopes(coterie):
    told = await tell(owner="ada")
    await tell(owner="ada", values={"user": "x"})
    await tell(owner="bob")
    scopes = json.loads(coterie("memory", "--owner", "ada", "--json").stdout)
    assert {row["scope"] for row in scopes} == {"owner:ada", "owner:ada/user:x"}

    assert told.id in coterie("memory", "forget", "--all", "--owner", "ada").stderr
    assert await Memory().read_owner("ada") == []
    # Only Bob's scope is left, and it must not be taken for the one that is meant.
    assert "no memories" in coterie("memory", "forget", "--all", "--owner", "ada").stderr
    assert len(await Memory().read_owner("bob")) == 1
