"""Formatting that the views and the commands share: consoles, tables, amounts and shortened text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table

from coterie._foundation.contrast import from_difference
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import with_names_only
from coterie._foundation.terminal import escape_for_terminal
from coterie._foundation.usage import Usage
from coterie._types.record import RunRecord
from coterie._types.run import Run

_WIDTH_WITHOUT_TERMINAL = 120
_ELLIPSIS = "..."
# `one_line` reads this many characters for each one that it can show, so that a huge text stays cheap.
_READ_AHEAD = 20
# Texts are told apart by this many of their first characters.
_COMPARED_LENGTH = 20_000
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "min": 60}


def make_console(file: IO[str]) -> Console:
    """Return a console that reads no markup, so that brackets and colons in a reply stay as they are."""
    console = Console(file=file, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_WITHOUT_TERMINAL
    return console


def one_line(value: Any, width: int) -> str:
    """Return any value as one line of at most `width` characters, which is safe to print."""
    text = with_names_only(as_text(value))
    read_length = width * _READ_AHEAD
    words = text[:read_length].split()
    line = escape_for_terminal(" ".join(words))
    if len(line) <= width and len(text) <= read_length:
        return line
    return line[: width - len(_ELLIPSIS)] + _ELLIPSIS


def distinct_lines(texts: Sequence[str], width: int) -> list[str]:
    """Do as `one_line` for several texts, so that each shows where it parts from the one most like it."""
    lines = [one_line(text, _COMPARED_LENGTH) for text in texts]
    # In sorted order, the line that shares most of another's beginning is next to it.
    ordered = sorted(set(lines))
    shortened = {}
    for index, line in enumerate(ordered):
        neighbours = ordered[max(index - 1, 0) : index + 2]
        shortened[line] = one_line(from_difference(line, neighbours, width), width)
    return [shortened[line] for line in lines]


def excerpt(value: Any, length: int) -> str:
    """Return any value as text with its own lines and spaces. A text over `length` ends in an ellipsis."""
    text = as_text(value)
    if len(text) <= length:
        return text
    return text[: length - len(_ELLIPSIS)] + _ELLIPSIS


def format_status(status: str, record: RunRecord) -> str:
    """Return a run's status with the number of its warnings, such as "done with 2 warnings"."""
    count = len(record.warnings)
    if count == 0:
        return status
    return f"{status} with {format_warning_count(count)}"


def format_warning_count(count: int) -> str:
    return "1 warning" if count == 1 else f"{count:,} warnings"


def format_dollars(cost: float | None) -> str:
    """Return a cost with more decimals the smaller it is, such as "$12.50" or "$0.0031"."""
    if cost is None:
        return "unknown"
    if cost == 0 or cost >= 1:
        return f"${cost:,.2f}"
    if 0 < cost < 0.0001:
        return f"${cost:.6f}"
    return f"${cost:.4f}"


def format_duration(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two, such as "90.0 s" or "2.5 min"."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.1f} s"


def format_usage(usage: Usage, seconds: float) -> str:
    """Return time, tokens and any known cost, such as "1.2 s, 340 tokens, $0.0031"."""
    parts = [format_duration(seconds), f"{_estimate_mark(usage)}{usage.tokens:,} tokens"]
    if usage.cost is not None:
        parts.append(format_dollars(usage.cost))
    return ", ".join(parts)


def make_table(*columns: str, left: int = 1) -> Table:
    """Return an empty table. The first `left` columns hold text, and the others right-aligned numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in columns[:left]:
        table.add_column(name, justify="left", overflow="fold")
    for name in columns[left:]:
        table.add_column(name, justify="right", overflow="fold")
    return table


def usage_table(run: Run[Any] | RunRecord) -> Table:
    """Return a table of what each agent used, with a total if there are several."""
    table = make_table("agent", "calls", "tokens in", "tokens out", "cost", "model time")
    for agent, usage in run.usage_by_agent.items():
        table.add_row(escape_for_terminal(agent), *_usage_cells(usage))
    if len(run.usage_by_agent) > 1:
        table.add_row("total", *_usage_cells(run.usage), style="bold")
    return table


def _usage_cells(usage: Usage) -> list[str]:
    mark = _estimate_mark(usage)
    cost = format_dollars(usage.cost)
    if usage.cost:
        cost = mark + cost
    return [
        f"{usage.calls:,}",
        f"{mark}{usage.input_tokens:,}",
        f"{mark}{usage.output_tokens:,}",
        cost,
        format_duration(usage.seconds),
    ]


def _estimate_mark(usage: Usage) -> str:
    """Return the "~" that goes before a number which a server did not report."""
    return "~" if usage.estimated else ""
