"""Prints reference.md, from the commands and the fields themselves."""

import typer.main

from coterie._agent.agent import Agent
from coterie._cli import make_app
from coterie._patterns.graph import Task
from coterie._teamfile.building import KINDS, TOOLSETS
from coterie._types.budget import Budget
from coterie._types.model import Model, Price

HEAD = """\
# Reference

Made by `make docs`.

## Commands

Each also takes `--debug`, to show tracebacks. `coterie --version` prints the version, and
`coterie --install-completion` sets up the Tab key in bash, zsh, fish or PowerShell."""


def rows(heading, lines):
    print(f"\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
    for line in lines:
        print(f"| {' | '.join(line)} |")


def default(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, "", (), {}) else f"`{field.default}`"


def spelling(parameter):
    flag = parameter.opts[0] if parameter.param_type_name == "option" else ""
    return f"{flag} {parameter.metavar or ''}".strip()


def main():
    print(HEAD)
    for name, command in typer.main.get_command(make_app()).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        print(f"\n### {' '.join(['coterie', name, *(each.metavar for each in arguments)])}\n\n{command.help}")
        described = [(f"`{spelling(each)}`", each.help) for each in command.params if each.name != "debug"]
        if described:
            rows(("Argument", "Meaning"), described)
    print("\n## Fields\n\nThe same in Python and in team files.")
    for spec in (Agent, *KINDS.values(), Task, *(cls for cls, _ in TOOLSETS.values()), Budget, Model, Price):
        print(f"\n### {spec.__name__}\n\n{spec.__doc__.splitlines()[0]}")
        fields = spec.model_fields.items()
        rows(
            ("Field", "Default", "Meaning"), [(f"`{n}`", default(f), f.description or "") for n, f in fields]
        )


if __name__ == "__main__":
    main()
