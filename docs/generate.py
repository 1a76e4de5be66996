"""Writes the reference pages that are made from the code: the commands and the fields."""

from pathlib import Path

import typer.main

from coterie import (
    MCP,
    Agent,
    Budget,
    Files,
    Human,
    Memory,
    Model,
    Pipeline,
    RemoteAgent,
    Skills,
    WebPages,
    Workspace,
)
from coterie._cli import make_app
from coterie._patterns.graph import Task
from coterie._patterns.pattern import BRIEF
from coterie._teamfile.building import KINDS
from coterie._types.price import Price

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/generate.py. To change it, edit the code and run `make docs`. -->"

PATTERNS = [kind for kind in KINDS.values() if kind not in (Human, RemoteAgent)]
COMMON_FIELDS = ("name", "description", "capabilities", "budget", "brief", "prompts")

COMMANDS_INTRODUCTION = """\
Every command also takes `--debug`, which shows tracebacks. `coterie --version` prints the version, and
`coterie --install-completion` sets up the Tab key in bash, zsh, fish or PowerShell. To use the commands from
a script, see [Output and exit status](scripting.md)."""

FIELDS_INTRODUCTION = """\
These fields are the same in Python, where they are keyword arguments, and in [team files](team-files.md).
The [Python API](python/index.md) has examples."""

PROMPTS_INTRODUCTION = """\
A pattern's `prompts` field replaces these templates by name. A replacement can use the same placeholders.
`revise` is special: by default it follows the author's own prompt, but your replacement is sent alone, and
can use anything that an agent's `prompt` can."""


def table(heading, rows):
    lines = ["| " + " | ".join(heading) + " |", "|" + "---|" * len(heading)]
    for row in rows:
        cells = [cell.replace("|", "\\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def page(title, sections):
    return "\n\n".join([f"# {title}", NOTICE, *sections]) + "\n"


def command_sections(name, command):
    usage = ["coterie", name]
    rows = []
    for parameter in command.params:
        if parameter.name == "debug":
            continue
        if parameter.param_type_name == "argument":
            spelling = parameter.metavar
            usage.append(spelling)
        else:
            spelling = f"{parameter.opts[0]} {parameter.metavar or ''}".strip()
        rows.append((f"`{spelling}`", parameter.help))
    sections = [f"## coterie {name}", f"```text\n{' '.join(usage)}\n```", command.help]
    if rows:
        sections.append(table(("Argument", "Meaning"), rows))
    return sections


def commands_page():
    sections = [COMMANDS_INTRODUCTION]
    for name, command in typer.main.get_command(make_app()).commands.items():
        sections += command_sections(name, command)
    return page("Commands", sections)


def default_of(field):
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}):
        return ""
    return f"`{field.default}`"


def fields_table(fields):
    rows = [(f"`{name}`", default_of(field), field.description or "") for name, field in fields.items()]
    return table(("Field", "Default", "Meaning"), rows)


def class_sections(kind, *, level="##", without=()):
    fields = {name: field for name, field in kind.model_fields.items() if name not in without}
    summary = kind.__doc__.strip().splitlines()[0]
    return [f"{level} {kind.__name__}", summary, fields_table(fields)]


def pattern_sections():
    rows = [(f"`{name}`", Pipeline.model_fields[name].description) for name in COMMON_FIELDS]
    sections = ["## Patterns", "Every pattern has these optional fields.", table(("Field", "Meaning"), rows)]
    for pattern in PATTERNS:
        sections += class_sections(pattern, level="###", without=COMMON_FIELDS)
    return sections + class_sections(Task, level="###")


def prompt_sections():
    prompts = [("Every pattern", "brief", BRIEF)]
    for pattern in PATTERNS:
        for name, template in pattern._default_prompts.items():
            prompts.append((pattern.__name__, name, template))
    sections = ["## Built-in prompts", PROMPTS_INTRODUCTION]
    for owner, name, template in prompts:
        sections += [f"{owner}, `{name}`:", f"```text\n{template.strip()}\n```"]
    return sections


def fields_page():
    sections = [FIELDS_INTRODUCTION, *class_sections(Agent), *pattern_sections()]
    for kind in (Human, RemoteAgent, Files, MCP, Workspace, WebPages, Skills, Memory, Budget, Model, Price):
        sections += class_sections(kind)
    return page("Fields", sections + prompt_sections())


def pages():
    """Return the text of each generated page, by its path."""
    return {FOLDER / "commands.md": commands_page(), FOLDER / "fields.md": fields_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
