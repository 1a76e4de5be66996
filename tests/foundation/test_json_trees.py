import json
from enum import IntEnum

import pytest

from coterie._foundation.json_trees import beginning_of, convert_changes, copy_json, is_plain_json
from coterie._foundation.jsonvalue import to_jsonable


class Level(IntEnum):
    LOW = 1


def test_only_jsons_own_types_are_plain():
    holds_itself = []
    holds_itself += [holds_itself] * 1000
    assert is_plain_json([{"a": [1, 2.5, None, True, "b", {}]}, []])
    for other in (Level.LOW, (1,), {1}, b"a", {1: 2}, {Level.LOW: 2}, holds_itself):
        assert not is_plain_json([{"a": [other]}])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([1, 2], [True, 2, 3]),
        ([1, 2], [1, 2.0]),
        ([[1], [2]], [[1], [2, 3]]),
        ([1, 2, 3], [1, 2]),
        ([{"a": 1, "b": 1}], [{"b": 1, "a": 1}]),
        ({"a": [1], "b": None}, {"a": [1, {2}], "c": None}),
        ({"a": 1}, {"a": 1, 2: (3,)}),
        ([1], [Level.LOW]),
        ({"a": 1}, [1]),
    ],
)
def test_converting_only_the_changes_gives_what_converting_the_whole_does(old, new):
    assert repr(convert_changes(new, old, to_jsonable)) == repr(to_jsonable(new))


def test_an_append_converts_one_item_and_shares_the_others():
    old = to_jsonable({"notes": [{"text": f"Note {number}."} for number in range(50)]})
    changed = copy_json(old)
    changed["notes"].append({"text": "New."})
    converted = []
    new = convert_changes(changed, old, lambda part: converted.append(part) or to_jsonable(part))
    assert converted == [[{"text": "New."}]]
    assert new == changed
    assert new["notes"][49] is old["notes"][49]
    assert len(old["notes"]) == 50


def test_a_beginning_reads_as_the_whole_does_and_cuts_no_text():
    value = {"notes": [f"Note {number}." for number in range(500)], "more": 1}
    beginning, is_whole = beginning_of(value, 100)
    assert not is_whole
    assert json.dumps(beginning)[:100] == json.dumps(value)[:100]
    assert beginning["notes"] == value["notes"][:12]
    assert beginning_of(value, 10_000) == (value, True)
