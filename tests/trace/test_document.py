import re
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt


@pytest.fixture
def tokens(show_troubled_run):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(show_troubled_run("md"))


def test_markdown_has_a_heading_for_each_step_and_text_stays_text(tokens):
    inline_types = {child.type for token in tokens for child in token.children or ()}
    assert inline_types == {"text"}
    assert not any(token.type == "html_block" for token in tokens)

    headings = [text.content for opening, text in pairwise(tokens) if opening.type == "heading_open"]
    assert "Forged" not in headings
    assert any(heading.endswith("swarm hands off") for heading in headings)


def test_the_diagram_holds_only_participants_and_arrows_with_harmless_labels(tokens):
    [diagram] = [token.content for token in tokens if token.info == "mermaid"]
    participant = r"participant p\d+ as "
    arrow = r"p\d+(->>|-->>|--x)p\d+: "
    label = r"([\w .,?'()-]|#\d+;)+"

    for line in diagram.splitlines()[1:]:
        assert re.fullmatch(f"    ({participant}|{arrow}){label}", line)
