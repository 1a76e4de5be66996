"""Putting figures, and text from anywhere, on a terminal."""

from __future__ import annotations

from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._foundation.usage import Usage
from coterie._types.run import Run


def make_console(file: IO[str]) -> Console:
    """It reads no markup, so brackets and colons in a reply stay as they are."""
    made = Console(file=file, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 120
    return made


def one_line(value: Any, width: int) -> str:
    text = escape_for_terminal(" ".join(as_text(value)[: width * 20].split()))
    return text if len(text) <= width else f"{text[: width - 3]}..."


def format_dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return f"${cost:.6f}"
    return f"${cost:,.2f}" if cost == 0 or cost >= 1 else f"${cost:.4f}"


def format_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def make_table(*columns: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the others figures."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(columns):
        made.add_column(name, justify="left" if index < left else "right", overflow="fold")
    return made


def usage_table(run: Run[Any]) -> Table:
    def figures(usage: Usage) -> list[str]:
        about = "~" if usage.estimated else ""
        tokens = [f"{about}{count:,}" for count in (usage.input_tokens, usage.output_tokens)]
        return [
            f"{usage.calls:,}",
            *tokens,
            (about if usage.cost else "") + format_dollars(usage.cost),
            format_duration(usage.seconds),
        ]

    made = make_table("agent", "calls", "tokens in", "tokens out", "cost", "model time")
    for agent, usage in run.usage_by_agent.items():
        made.add_row(escape_for_terminal(agent), *figures(usage))
    if len(run.usage_by_agent) > 1:
        made.add_row("total", *figures(run.usage), style="bold")
    return made
