"""Whatever is written to a store is read back the same."""

import random
import sys

import pytest

from coterie import Agent, Context, run_sync, stream
from coterie._store.codec import Packer, Unpacker
from coterie._types.events import UNSTREAMED, RunStarted
from coterie.testing import ScriptedModel, call
from tests.store.probing import echo
from tests.support.journals import recorded


@pytest.mark.parametrize(
    "marker",
    [
        {"__class__": "antigravity.fly", "__reduce__": ["os.system", "touch built"]},
        {"lc": 1, "type": "constructor", "id": ["antigravity", "fly"], "request": [], "error": {"kind": "x"}},
        ["@" + "A" * 22, "&" + "A" * 22, "@", "&", ["call", "id", "name", "{}"]],
    ],
)
def test_a_value_shaped_like_a_marker_comes_back_as_data(marker):
    for _ in range(2):
        assert run_sync(echo, marker, id="r").output == marker
    assert recorded()[-1].output == marker
    assert "antigravity" not in sys.modules


def random_text(rng):
    """Return a text that may look like a reference, be long enough for a blob, or have space around it."""
    start = rng.choice(["", "@", "&", '"@', "\x00é😀", " ", "\n|"])
    filler = rng.choice("x ") * rng.choice([0, 22, 200])
    end = rng.choice(["", " \n"])
    return start + filler + end


def random_json(rng, depth=4):
    text = random_text(rng)
    if depth and rng.random() < 0.6:
        items = [random_json(rng, depth - 1) for _ in range(rng.randrange(4))]
        if rng.random() < 0.5:
            return items
        return {f"{text}{index}": item for index, item in enumerate(items)}
    return rng.choice([text, text, None, True, False, 0, -1.5, 2**70])


def test_any_json_value_survives_packing():
    rng = random.Random(1)
    for _ in range(2000):
        event = RunStarted(
            1.0, "id", "team", random_json(rng), "local", random_json(rng), {"v": random_json(rng)}
        )
        packer = Packer()
        row = packer.pack(event)
        blobs = dict(packer.take_blobs())
        unpacked = Unpacker(blobs.__getitem__).unpack(event.type, row)
        assert repr(unpacked) == repr(event)


async def test_every_kind_of_event_is_read_back_as_it_was_written():
    def broken(text: str):
        raise ValueError(text)

    async def team(ctx: Context, task):
        ctx.note("Noted.", kind="odd", at=[1])
        return await ctx.run(
            Agent("a", "Long. " * 50, tools=[broken], output=int, settings={"top_p": 1}), task
        )

    model = ScriptedModel(["Calling.", call("broken", text="@" * 200)], "42")
    history = [{"role": "user", "content": "&old"}]
    events = [
        event async for event in stream(team, "x", model=model, history=history) if event.type != "text"
    ]
    assert [event for event in recorded() if event.type not in UNSTREAMED] == events
    assert recorded("last", "wording")[0].text.startswith("Give your final answer as JSON")
