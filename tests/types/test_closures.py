"""A token that is bound into a function is not shown or stored, and may be refreshed."""

from functools import partial
from pathlib import Path
from secrets import token_hex

import pytest
from pydantic import SecretStr

from coterie import Agent, Context, run, tool
from coterie._types.closures import fingerprint_closure
from coterie.testing import ScriptedModel, call

OLD = "7f3a9c1e5b2d4f6a8c0e1b3d"
NEW = "9d8c7b6a5f4e3d2c1b0a9f8e"

CARRIERS = {
    "SecretStr": SecretStr,
    "beside a SecretStr": lambda token: [SecretStr(token), f"https://shop.example/{token}/refund"],
    "headers": lambda token: {"Authorization": f"Custom {token}", "Accept": "text/plain"},
    "nested headers": lambda token: {"options": {"headers": {"X-Api-Key": token}}},
    "pairs": lambda token: [("Cookie", f"a=1; b=2; c=3; d=4; e={token}"), ("X-Auth-Token", token)],
    "scheme": lambda token: f"Token {token}",
    "address": lambda token: f"postgresql://app:{token}@db/shop",
    "vendor": lambda token: f"glpat-{token}",
    "in a large value": lambda token: {"text": "word " * 2000, "headers": {"Authorization": token}},
}


def refund(dollars: int, extra: object = None) -> str:
    return "Refunded."


def bound_in_partial(value):
    return Agent("clerk", tools=[tool(partial(refund, extra=[value]), approval=True)])


def held_by_team_code(value):
    async def team(ctx: Context, task):
        extra = [value]

        @tool(approval=True)
        def send():
            return refund(5, extra)

        await ctx.step(send)
        return "Done."

    return team


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_bound_token_is_not_shown_and_only_the_hash_of_format_1_depends_on_it(carrier):
    old, new = (fingerprint_closure(partial(refund, extra=CARRIERS[carrier](each))) for each in (OLD, NEW))
    assert OLD not in str(old.shown)
    assert (old.shown, old.storable_hash) == (new.shown, new.storable_hash)
    assert old.hash != new.hash or carrier == "SecretStr"


def test_ordinary_values_are_shown_as_they_are():
    extra = {
        "order": "a1b2c3d4e5f6a7b8",
        "sort_key": "date",
        "max_tokens": 5,
        "note": "Token gesture",
        "steps": ["password", "reset"],
        "to": "ada@example.org",
    }
    assert fingerprint_closure(partial(refund, extra=extra)).shown == {"extra": extra}


@pytest.mark.sqlite
@pytest.mark.parametrize("make_team", [bound_in_partial, held_by_team_code])
@pytest.mark.parametrize("known_from", ["its form", "deps", "the environment"])
async def test_an_approval_outlives_a_refreshed_token_that_was_never_stored(
    make_team, known_from, monkeypatch
):
    model = ScriptedModel(call("refund", dollars=5), "Done.")
    # A token from the environment stays known to the process, so each test has its own.
    old = token_hex()
    new = token_hex()

    async def go(token, **options):
        if known_from == "deps":
            options["deps"] = SecretStr(token)
        elif known_from == "the environment":
            monkeypatch.setenv("SHOP_TOKEN", token)
        else:
            token = {"Authorization": token}
        return await run(make_team(token), "Go.", id="r", model=model, **options)

    [question] = (await go(old)).questions
    assert "[key]" in str(question.show)
    assert (await go(new, answers={question.id: True})).output == "Done."
    stored = b"".join(path.read_bytes() for path in Path(".coterie").rglob("*") if path.is_file())
    assert old.encode() not in stored
    assert new.encode() not in stored
