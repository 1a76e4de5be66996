"""`Skills`: instructions that an agent loads when it needs them, in the public `SKILL.md` format."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from coterie._documents.folder import Folder, real_folder
from coterie._foundation.names import did_you_mean
from coterie._store import Store
from coterie._team.context import Context, frame_of
from coterie._team.frame import Frame, unless_misconfigured
from coterie._team.toolset import Toolset
from coterie._tools.file_pages import page_of
from coterie._tools.skill_files import MAX_FILES, SkillEntry, list_skills, read_skill
from coterie._types.builtin_steps import builtin_step
from coterie._types.effects import Skill, Step
from coterie._types.events import StepEnded
from coterie._types.function import inspect_function
from coterie._types.tool import tool

# Stored runs hold hashes of these texts, so they are fixed.
LOAD_DESCRIPTION = "Load a skill's instructions. Do so before any task that one of these describes:\n{skills}"
READ_DESCRIPTION = "Read another file of a skill, by the path that its instructions give."
OTHER_FILES = "\n\n[The skill's other files: {paths}. A command finds them in $SKILLS/{name}.]"
# A skill's instructions are of no use in part.
_MAX_CHARS = 2**21


class Skills(Toolset):
    """Tools that load instructions from a folder of skills, each of which is a folder with a `SKILL.md`.

    The agent is told each skill's name and description, and gets `load_skill` and `read_skill_file`. A
    skill's scripts run only if the agent has a `Workspace` too, whose commands find them under `$SKILLS`.

    Args:
        folder: The folder of skills, or of one skill. In a team file, it is relative to that file.
        prefix: A text to put before the tools' names, so that one agent can have two folders.

    Raises:
        ConfigError: If there is no such folder. A run raises it if the folder has no skill, or a faulty one.

    Example:
        ```python
        from pathlib import Path

        from coterie import Agent, Skills, run_sync

        Path("skills/release-notes").mkdir(parents=True)
        Path("skills/release-notes/SKILL.md").write_text(
            "---\\nname: release-notes\\ndescription: Write release notes.\\n---\\nPut breaking changes "
            "first."
        )

        writer = Agent("writer", tools=[Skills("skills")])
        print(run_sync(writer, "Write the notes for 2.0.").output)
        ```
    """

    _positional = ("folder",)
    _is_discovered = True

    folder: str | Path = Field(kw_only=False, description="In a team file, relative to that file.")

    @property
    def _only_reads(self) -> bool:
        return True

    async def _discover(self, ctx: Context) -> Sequence[Callable[..., Any]]:
        """The list is a step's result, so a continued run is told of the skills that it began with."""
        frame = frame_of(ctx)
        listing = inspect_function(tool(self._list, name=f"{self.prefix}list_skills", idempotent=True))
        skills: dict[str, SkillEntry] = await frame.step(listing, [], self._list)
        for name, skill in skills.items():
            frame.run_state.skills[name] = Skill(Path(self.folder, skill["folder"]), skill["version"])
        described = "\n".join(f"- {name}: {skill['description']}" for name, skill in skills.items())
        return [
            tool(
                self._load,
                name=f"{self.prefix}load_skill",
                description=LOAD_DESCRIPTION.format(skills=described),
                idempotent=True,
                max_chars=_MAX_CHARS,
            ),
            tool(
                self._read,
                name=f"{self.prefix}read_skill_file",
                description=READ_DESCRIPTION,
                idempotent=True,
            ),
        ]

    # The steps. A model is sent their parameters, and stored runs hold hashes of those, so they are fixed.

    @builtin_step("list skills 1")
    def _list(self) -> dict[str, SkillEntry]:
        return list_skills(Path(self.folder))

    @builtin_step("load skill 1")
    def _load(self, name: str) -> str:
        folder = self._folder_of(name)
        _, _, instructions = read_skill(folder.root)
        others = [path for path in folder.first_files(MAX_FILES) if path.lower() != "skill.md"]
        return instructions + (OTHER_FILES.format(paths=", ".join(others), name=name) if others else "")

    @builtin_step("read skill file 1")
    def _read(self, name: str, path: str, page: int = 1) -> str:
        return page_of(self._folder_of(name).read_text(path), path, page)

    def _folder_of(self, name: str) -> Folder:
        skills = self._list()
        if name not in skills:
            raise ValueError(f"There is no skill {name!r:.80}. {did_you_mean(name, skills)}")
        return Folder(Path(self.folder, skills[name]["folder"]).resolve())

    async def _perform_step(self, frame: Frame, step: Step) -> StepEnded:
        step.check_by_calling(f"the skills in the folder {Path(self.folder).name} have changed")
        return unless_misconfigured(await frame.perform_effect(step))

    async def _check_before_run(self, store: Store) -> None:
        await asyncio.to_thread(self._list)

    @field_validator("folder")
    @classmethod
    def _resolve_folder(cls, folder: str | Path) -> Path:
        return real_folder(folder)
