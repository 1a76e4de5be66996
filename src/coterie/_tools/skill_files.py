"""Reading a folder of skills, each of which is a folder with a `SKILL.md`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from typing_extensions import TypedDict

from coterie._documents.folder import Folder
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import digest
from coterie._foundation.textfile import MIB, read_text

MAX_SKILLS = 200
MAX_FILES = 500
MAX_DESCRIPTION = 1024

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)
# Many published skills have a colon in an unquoted description, which YAML does not allow.
_BARE_VALUE = re.compile(r"""^([\w-]+:)[ \t]+(?![>|"'\[{])(.*:(?: .*)?)$""", re.MULTILINE)
_NO_BREAK_SPACE_AFTER_KEY = re.compile(r"^([\w-]+:)\xa0", re.MULTILINE)  # Pasting from a page brings one.
_NAME = re.compile(r"\w[\w.-]{0,63}")
_MAX_FRONT_MATTER = 20_000


class SkillEntry(TypedDict):
    """One skill. `folder` is relative to the folder of all, and `version` is a hash of its files."""

    description: str
    folder: str
    version: str


def list_skills(root: Path) -> dict[str, SkillEntry]:
    """Return a folder's skills by name. It may be one skill itself. A faulty one raises `ConfigError`."""
    folders = [root] if skill_file(root) else sorted(filter(skill_file, root.glob("[!.]*")))
    if not folders:
        raise ConfigError(f"There is no SKILL.md in {root}, or in a folder directly under it.")
    if len(folders) > MAX_SKILLS:
        raise ConfigError(f"{root} has {len(folders):,} skills, which is over the limit of {MAX_SKILLS}.")
    skills: dict[str, SkillEntry] = {}
    for folder in folders:
        name, description, _ = read_skill(folder)
        if name in skills:
            raise ConfigError(
                f"Two skills in {root} are both called {name!r}: {skills[name]['folder']} and {folder.name}."
            )
        relative = folder.relative_to(root).as_posix()
        skills[name] = SkillEntry(description=description, folder=relative, version=_version_of(folder))
    return skills


def skill_file(folder: Path) -> Path | None:
    return next(iter(sorted(folder.glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"))), None)


def read_skill(folder: Path) -> tuple[str, str, str]:
    """Return a skill's name, its description and its instructions."""
    path = skill_file(folder) or folder / "SKILL.md"
    text = read_text(path, MIB)
    front_matter = _FRONT_MATTER.match(text)
    if front_matter is None or len(front_matter[1]) > _MAX_FRONT_MATTER:
        raise ConfigError(f"{path} must begin with `name` and `description`, between two lines of ---.")
    fields = _parse(front_matter[1], path)
    name = fields.get("name") or folder.name
    description = fields.get("description")
    if not (isinstance(name, str) and _NAME.fullmatch(name.strip().replace(" ", "-"))):
        raise ConfigError(f"{path}: a name has up to 64 letters, digits and hyphens, unlike {name!r:.80}.")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= MAX_DESCRIPTION):
        raise ConfigError(
            f"{path} needs a `description` of up to {MAX_DESCRIPTION:,} characters, which says when to use "
            "it."
        )
    return name.strip().replace(" ", "-"), " ".join(description.split()), text[front_matter.end() :].strip()


def _parse(front_matter: str, path: Path) -> dict[str, Any]:
    """Return the fields by their names in lower case. Every value is a text, a list or a mapping."""
    front_matter = _NO_BREAK_SPACE_AFTER_KEY.sub(r"\1 ", front_matter)
    try:
        try:
            fields = YAML(typ="base", pure=True).load(front_matter)
        except YAMLError:
            fields = YAML(typ="base", pure=True).load(_BARE_VALUE.sub(r"\1 >-\n  \2", front_matter))
    except (YAMLError, RecursionError) as error:
        raise ConfigError(
            f"{path}: the lines between --- are not valid YAML: {getattr(error, 'problem', error)}."
        ) from None
    return {str(key).lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _version_of(folder: Path) -> str:
    files = Folder(folder.resolve())
    hashes = []
    for path, (size, *_) in files.stamps(MAX_FILES).items():
        try:
            hashes += [path, digest(files.read_bytes(path))]
        except ValueError:  # It is too large, or closed to us.
            hashes += [path, str(size)]
    return digest("\n".join(hashes).encode())
