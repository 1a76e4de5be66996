"""No team file, however large or tangled, takes long to load or to refuse."""

import pytest

from coterie import ConfigError, run_sync
from tests.teamfile.samples import load_yaml


def alias_bomb(value, levels):
    """Return YAML in which each level is a list of nine aliases of the level before."""
    lines = [f"a0: &a0 {value}\n"]
    for level in range(1, levels + 1):
        aliases = f"*a{level - 1}," * 9
        lines.append(f"a{level}: &a{level} [{aliases}]\n")
    return "".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * (256 * 1024 + 1), "over the limit of 256 KiB"),
        ("team: " + "[" * 100_000, "deeper than the limit of 40 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)),
            "deeper than the limit",
        ),
        (alias_bomb("x", 30), "over the limit of 20,000 values"),
        (alias_bomb("x" * 200_000, 2), "over the limit of 20,000 values"),
        ("team: &a [*a]", "names no finished &a"),
        ("agents:\n" + "".join(f"  a{n}: {{checks: a{n + 1}}}\n" for n in range(999)), "more than 40 levels"),
    ],
    ids=["bytes", "nesting", "nesting by aliases", "values", "long texts", "cycle", "chain of agents"],
)
def test_a_file_past_a_limit_is_refused(content, message):
    with pytest.raises(ConfigError, match=message):
        load_yaml(content)


def test_agents_that_use_each_other_many_times_over_are_checked_once():
    agents = "".join(f"  a{n}: {{checks: [a{n + 1}, a{n + 1}, a{n + 1}]}}\n" for n in range(35))
    team = load_yaml(
        f"agents:\n{agents}  a35: {{prompt: '{{ok}}'}}\n"
        "  last: {prompt: '{x}'}\nteam: {pipeline: [a0, last]}"
    )
    with pytest.raises(ConfigError, match=r"\{x\} has no value"):
        run_sync(team, "Go.", values={"ok": 1})
