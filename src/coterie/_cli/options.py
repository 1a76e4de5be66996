"""The arguments and options that several commands take, as annotations for their parameters."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from coterie._cli.completion import complete_model, complete_run_name
from coterie._foundation.errors import ConfigError

# A limit on rows that no store reaches, and that every database accepts.
MAX_LIMIT = 10**9

# What to act on

TeamArgument = Annotated[str, typer.Argument(metavar="TEAM", help="A team file, or file.py:name.")]
TeamsArgument = Annotated[list[str], typer.Argument(metavar="TEAM...", help="Team files, or file.py:name.")]
RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="A run's id, the start of a random id, or 'last'.",
        autocompletion=complete_run_name,
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="STORE", help="A file or a PostgreSQL URL; by default COTERIE_STORE or .coterie/runs.db."
    ),
]

# How to run a team

TeamOption = Annotated[
    str | None, typer.Option("--team", metavar="TEAM", help="In place of the run's own team.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="The model for agents that have none of their own.",
        autocompletion=complete_model,
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Fill {NAME} in templates; repeatable."),
]
OverrideOption = Annotated[
    list[str] | None,
    typer.Option(
        "--override",
        metavar="AGENT.FIELD=VALUE",
        help="Change an agent, as in writer.model=local; repeatable.",
    ),
]
BudgetOption = Annotated[
    str | None,
    typer.Option("--budget", metavar="CAPS", help="The run's total, such as '$0.50' or '40 calls, 5 min'."),
]
TemporalOption = Annotated[
    str | None, typer.Option("--temporal", metavar="ADDRESS", help="Have a cluster's workers do the runs.")
]
MakeDepsOption = Annotated[
    str | None,
    typer.Option("--make-deps", metavar="FILE.py:NAME", help="The function that builds deps for tools."),
]

# Whose run it is

OwnerOption = Annotated[
    str | None, typer.Option("--owner", metavar="NAME", help="The person whose data the run holds.")
]
AccountOption = Annotated[
    str | None, typer.Option("--account", metavar="NAME", help="The account that pays for the run.")
]
TagOption = Annotated[
    list[str] | None, typer.Option("--tag", metavar="K=V", help="A label to find the run by; repeatable.")
]

# What to print

TraceOption = Annotated[
    Path | None, typer.Option("--trace", metavar="DIR", help="Also write ID.log and ID_trace.md there.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]

# Batches and comparisons

TaskColumnOption = Annotated[
    str, typer.Option("--task", metavar="COLUMN", help="A column, or a template such as 'Translate: {text}'.")
]
ConcurrencyOption = Annotated[int, typer.Option(metavar="N", help="The most runs at once.")]
BatchBudgetOption = Annotated[
    str | None, typer.Option("--budget", metavar="CAPS", help="One total for all its runs, past and present.")
]
BatchIdOption = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="Name it. A new name starts afresh, with a new budget."),
]

# How to read a data file

EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The data's, such as cp1250; by default it is guessed.")
]
ColumnsOption = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The names of the columns, if the data has no header.")
]
BlanksOption = Annotated[
    Literal["run", "skip"] | None, typer.Option(help="What to do with rows whose task has a blank cell.")
]
HiddenOption = Annotated[
    Literal["run", "skip"] | None, typer.Option(help="What to do with rows that the sheet hides.")
]
UncalculatedOption = Annotated[
    Literal["run", "skip"] | None, typer.Option(help="What to do with rows whose formula has no result.")
]

# Servers

HostOption = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")]
NoKeyOption = Annotated[
    bool, typer.Option("--no-key", help="Let in every account on this machine. It works on loopback only.")
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes a free one.")]


def parse_values(pairs: list[str] | None) -> dict[str, str] | None:
    """Return the values that `--set` options give, by name, or None if there are none."""
    return _parse_pairs(pairs, "--set takes NAME=VALUE")


def parse_tags(pairs: list[str] | None) -> dict[str, str] | None:
    """Return the tags that `--tag` options give, by name, or None if there are none."""
    return _parse_pairs(pairs, "--tag takes K=V")


def parse_overrides(pairs: list[str] | None) -> dict[str, dict[str, Any]] | None:
    """Return the fields that `--override` options give, by agent. A setting's value may be JSON."""
    rule = "--override takes AGENT.FIELD=VALUE"
    overrides: dict[str, dict[str, Any]] = {}
    for name, value in (_parse_pairs(pairs, rule) or {}).items():
        agent, _, setting = name.partition(".settings.")
        if setting:
            settings = overrides.setdefault(agent, {}).setdefault("settings", {})
            try:
                settings[setting] = json.loads(value)
            except ValueError:
                settings[setting] = value
            continue
        agent, _, field = name.rpartition(".")
        if not agent or field == "settings":
            raise ConfigError(f"{rule}, or AGENT.settings.NAME=VALUE, not {name!r:.60}.")
        overrides.setdefault(agent, {})[field] = value
    return overrides or None


def _parse_pairs(pairs: list[str] | None, rule: str) -> dict[str, str] | None:
    if not pairs:
        return None
    values = {}
    for pair in pairs:
        name, equals_sign, value = pair.partition("=")
        name = name.strip()
        if not equals_sign or not name:
            raise ConfigError(f"{rule}, not {pair!r:.60}.")
        values[name] = value
    return values
