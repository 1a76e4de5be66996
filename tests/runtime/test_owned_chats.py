"""Chat names are each owner's own."""

import pytest

from coterie import Agent, ConfigError, run
from coterie.testing import ScriptedModel

# Its answer is all that the user has said.
model = ScriptedModel(lambda request: " ".join(each.text for each in request.messages if each.role == "user"))


async def say(text, **options):
    return await run(Agent("assistant"), text, model=model, **options)


async def test_chats_of_one_name_never_meet():
    for owner in ("ada", "bob", None):
        await say(f"{owner}", chat="support", owner=owner)
    for owner in ("ada", "bob", None):
        turn = await say("again", chat="support", owner=owner)
        assert turn.output == f"{owner} again"
    assert turn.id == "support.2"


@pytest.mark.parametrize("other", ["bob", None])
async def test_a_chat_named_after_an_owners_turns_neither_reads_nor_extends_them(other):
    first = await say("secret", chat="support", owner="ada")
    crafted = first.id.removesuffix(".1")
    await say("one", chat=crafted, owner=other)
    assert (await say("two", chat=crafted, owner=other)).output == "one two"
    assert (await say("again", chat="support", owner="ada")).output == "secret again"


@pytest.mark.parametrize(("owner", "other"), [("ada", "bob"), ("ada", None), (None, "bob")])
async def test_a_run_with_the_id_of_anothers_next_turn_is_no_part_of_that_chat(owner, other):
    prefix = (await say("one", chat="support", owner=owner)).id.removesuffix("1")
    for number in ("2", "03", "9" * 100):
        await say("planted", id=prefix + number, owner=other)
    turn = await say("two", chat="support", owner=owner)
    assert (turn.id, turn.output) == (f"{prefix}3", "one two")


async def test_the_id_of_an_owners_turn_does_not_fetch_it_for_another():
    first = await say("secret", chat="support", owner="ada")
    with pytest.raises(ConfigError, match="does not belong"):
        await say("secret", id=first.id, owner="bob")


async def test_a_turn_keeps_the_tags_of_the_one_before():
    await say("one", chat="support", owner="ada", tags={"plan": "free", "region": "eu"})
    turn = await say("two", chat="support", owner="ada", tags={"plan": "pro"})
    assert turn.tags == {"plan": "pro", "region": "eu"}


async def test_an_owners_chat_name_leaves_room_for_the_rest_of_the_id():
    turn = await say("one", chat="c" * 170, owner="ada")
    assert (await say("one", id=turn.id, owner="ada")).output == "one"
    with pytest.raises(ConfigError, match="at most 170 characters"):
        await say("one", chat="c" * 171, owner="ada")
