"""`Budget` and its written form."""

import pytest

from coterie import Budget, ConfigError
from coterie._types.budget import require_budget


@pytest.mark.parametrize(
    ("text", "caps"),
    [
        ("$0.50", {"dollars": 0.5}),
        ("0.50 USD", {"dollars": 0.5}),
        ("$1,200.5", {"dollars": 1200.5}),
        ("20,000 tokens,40 calls", {"tokens": 20000, "calls": 40}),
        ("1.5M tokens; 1 call", {"tokens": 1_500_000, "calls": 1}),
        ("$5, 20k tokens, 5min", {"dollars": 5, "tokens": 20000, "seconds": 300}),
        ("$5,100 calls", {"dollars": 5, "calls": 100}),
        ("0.5 s", {"seconds": 0.5}),
    ],
)
def test_a_budget_is_read_as_people_write_it_and_as_it_prints(text, caps):
    budget = Budget(**caps)
    assert require_budget(text) == budget
    assert require_budget(str(budget)) == budget


@pytest.mark.parametrize("text", ["5 m", "1.5 calls", "0,50 usd", "1 call, 2 calls", "$0", "lots"])
def test_a_budget_that_is_unclear_is_refused(text):
    with pytest.raises(ConfigError, match="budget: "):
        require_budget(text)


@pytest.mark.parametrize("mangled", ["bash.50", "-bash.50", "/bin/zsh.50", ".50", "", "0", ", 40 calls"])
def test_a_budget_that_the_shell_has_mangled_is_explained(mangled):
    with pytest.raises(ConfigError, match="your shell has replaced it"):
        require_budget(mangled)
