"""Finding the secrets in a run's deps, and removing them from that run's texts alone."""

import asyncio
import gc
import json
import logging
import weakref
from collections import UserDict, deque, namedtuple
from contextvars import copy_context
from dataclasses import dataclass, make_dataclass
from functools import partial
from traceback import format_exception
from types import MappingProxyType, SimpleNamespace
from urllib.parse import quote, quote_plus

import aiohttp
import attrs
import pytest
from pydantic import BaseModel, PrivateAttr, RootModel, Secret, SecretBytes, SecretStr, ValidationError

from coterie import TeamError
from coterie._foundation.hiding import StreamRedactor, hiding_secrets_in
from coterie._foundation.redaction import redact, redact_value, same_but_for_secrets
from coterie._foundation.run_secrets import refresh_secrets
from coterie._foundation.secret_search import secret_values_in

TOKEN = "tok-7f3a9c1e5b"


class Settings(BaseModel, extra="allow"):
    token: SecretStr | None = None
    _private: SecretStr | None = PrivateAttr(None)


@dataclass(slots=True, frozen=True)
class Slotted:
    token: SecretStr


@attrs.define
class Attributed:
    token: SecretStr


class Plain:
    def __init__(self, held):
        self.__held = held

    @property
    def connection(self):
        raise AssertionError("A property was called.")

    def __getattr__(self, name):
        raise AssertionError("An attribute was looked up.")

    def method(self): ...


def in_private_attribute(secret):
    settings = Settings()
    settings._private = secret
    return settings


def in_cycle(secret):
    cycle = [secret]
    cycle.insert(0, {"again": cycle})
    return cycle


def deep_down(secret):
    for _ in range(5000):
        secret = SimpleNamespace(inner=secret)
    return secret


PLACES = {
    "itself": lambda secret: secret,
    "model": lambda secret: Settings(token=secret),
    "extra field": lambda secret: Settings(other=secret),
    "private attribute": in_private_attribute,
    "root model": lambda secret: RootModel[list[SecretStr]]([secret]),
    "slots": Slotted,
    "made dataclass": make_dataclass("Made", ["token"]),
    "attrs": Attributed,
    "plain objects": lambda secret: Plain(Plain(Plain(Plain(secret)))),
    "class attribute": lambda secret: type("Child", (type("Parent", (), {"token": secret}),), {})(),
    "collections": lambda secret: {"a": [({secret},)], "b": 1},
    "key": lambda secret: {secret: 1},
    "other collections": lambda secret: MappingProxyType({"a": UserDict(b=deque([secret]))}),
    "named tuple": namedtuple("Pair", ["token"]),
    "closure": lambda secret: lambda: secret,
    "partial": lambda secret: partial(print, sep=secret),
    "method": lambda secret: Plain(secret).method,
    "cycle": in_cycle,
    "deep down": deep_down,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_found_wherever_it_sits(place):
    assert secret_values_in(PLACES[place](SecretStr(TOKEN))) == [TOKEN]


async def test_the_search_does_not_lead_through_a_shared_client_to_other_runs():
    loop = asyncio.get_running_loop()
    other_run = loop.call_later(60, print, SecretStr("another customer's"))
    async with aiohttp.ClientSession() as client:
        deps = SimpleNamespace(client=client, loop=loop, log=logging.getLogger(), token=SecretStr(TOKEN))
        assert secret_values_in(deps) == [TOKEN]
    other_run.cancel()


def test_a_librarys_object_is_searched_only_near_the_top():
    def client(held):
        made = type("Client", (), {"__module__": "aiohttp"})()
        made.held = held
        return made

    assert secret_values_in([client(client([SecretStr(TOKEN)]))]) == [TOKEN]
    assert secret_values_in([client(client(client(SecretStr(TOKEN))))]) == []


@pytest.mark.parametrize("spell", [str, repr, json.dumps, quote, quote_plus, partial(quote, safe="")])
@pytest.mark.parametrize("secret", ['Zq7 "é"/\\+\nXw9', "é\nXw9"])
def test_a_secret_is_removed_however_it_is_written(secret, spell):
    with hiding_secrets_in(SecretStr(secret)):
        assert redact(spell(secret)).strip("'\"") == "[key]"
        assert redact(json.dumps(secret, ensure_ascii=False)) == '"[key]"'


@pytest.mark.parametrize(
    ("secret", "value", "expected"),
    [
        (SecretStr("hunter2"), "xhunter2x", "x[key]x"),
        (
            SecretStr("test"),
            "test, latest, my_test, %3Atest, \\ntest",
            "[key], latest, my_[key], %3A[key], \\n[key]",
        ),
        (SecretStr("4821"), ["pin4821", "148210", 4821], ["pin[key]", "148210", "[key]"]),
        (SecretStr("x"), "x marks the next x1", "[key] marks the next x1"),
        (SecretStr("key"), "key [key]", "[key] [key]"),
        (SecretStr(" "), "a b", "a b"),
        (SecretStr(f"Bearer {TOKEN}\n"), TOKEN, "[key]"),
        (SecretStr("postgresql://app:s3cr3t@db/shop"), "app: s3cr3t is wrong", "app: [key] is wrong"),
        (SecretBytes(TOKEN.encode()), TOKEN, "[key]"),
        (SecretBytes(b"\xff\x00\xfe\x01"), ["ff00fe01", "/wD+AQ==", r"\xff\x00\xfe\x01"], ["[key]"] * 3),
        (Secret[int](1), [1, "1 of 10"], [1, "[key] of 10"]),
        (Secret[dict]({"private": [TOKEN]}), {TOKEN: TOKEN}, {"[key]": "[key]"}),
    ],
)
def test_a_secret_of_any_length_or_type_is_removed_and_other_words_are_left(secret, value, expected):
    with hiding_secrets_in(secret):
        assert redact_value(value) == expected
        assert redact_value(expected) == expected


def test_a_block_knows_the_secrets_of_those_around_it_and_of_no_others():
    outer = {"token": SecretStr("outer")}
    with hiding_secrets_in(outer):
        with hiding_secrets_in(SecretStr("inner")):
            outer["token"] = SecretStr("newer")
            refresh_secrets()
            assert redact("outer inner newer") == "[key] [key] [key]"
        assert redact("outer inner newer") == "[key] inner [key]"
    assert redact("outer inner newer") == "outer inner newer"


def test_a_context_that_outlives_its_run_hides_the_secrets_and_does_not_hold_the_deps():
    deps = Settings(token=TOKEN)
    held = weakref.ref(deps)
    with hiding_secrets_in(deps):
        context = copy_context()
    del deps
    gc.collect()
    assert held() is None
    assert context.run(redact, TOKEN) == "[key]"


@pytest.mark.parametrize("size", [1, 2, 3, 7, 100])
def test_a_secret_that_is_split_over_pieces_of_a_stream_is_removed(size):
    text = f"to {TOKEN}{TOKEN} or ab12ab12ab, then tok"
    with hiding_secrets_in([SecretStr(TOKEN), SecretStr("ab12ab12ab")]):
        redactor = StreamRedactor()
        shown = [redactor.feed(text[start : start + size]) for start in range(0, len(text), size)]
        assert "".join(shown) + redactor.finish() == "to [key][key] or [key], then tok"
        assert redactor.feed("Hello.") == "Hello."


def test_an_error_that_leaves_the_block_shows_no_secret_in_any_of_its_causes():
    def fail():
        try:
            RootModel[int](TOKEN)
        except ValidationError as invalid:
            missing = FileNotFoundError(2, "No such file", TOKEN)
            missing.add_note(f"With {TOKEN}.")
            raise ExceptionGroup(f"Both with {TOKEN}", [missing, KeyError("harmless")]) from invalid

    with pytest.raises(TeamError) as caught, hiding_secrets_in(SecretStr(TOKEN)):
        try:
            fail()
        except ExceptionGroup as group:
            raise TeamError(f"It failed with {TOKEN}.") from group
    printed = "".join(format_exception(caught.value))
    assert TOKEN not in printed + repr(caught.value)
    assert all(part in printed for part in ("ValidationError", "FileNotFoundError", "harmless", "in fail"))


def test_a_stored_mark_stands_for_a_forgotten_token_but_not_for_another_word():
    assert same_but_for_secrets({"a": ["Use t=[key]."]}, {"a": [f"Use t={TOKEN}."]})
    assert not same_but_for_secrets("Use [key].", "Use nothing.")
    assert not same_but_for_secrets("Use [key].", f"Lose {TOKEN}.")
    assert not same_but_for_secrets(f"Use {TOKEN}.", "Use [key].")
