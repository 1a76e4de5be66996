"""Checking the citations in an agent's answer. That reads files, so it is a recorded step."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from typing_extensions import TypedDict

from coterie._documents.attachment import Attachment, by_shown_name, content_in
from coterie._documents.citation import CHECK_STEP, Citation
from coterie._documents.folder import Folder, NoSuchFile
from coterie._documents.quotes import find_quote
from coterie._documents.readers import Text, Unreadable
from coterie._documents.task_files import text_files_in
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._team.frame import Frame
from coterie._tools.file_search import search_folder
from coterie._tools.toolbox import Toolbox
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.prompts import recorded_text
from coterie._types.tool import tool

MAX_QUOTE_CHARACTERS = 5000
_MAX_PROBLEMS_TOLD = 5
_MAX_CANDIDATES = 500
_FILES_TRIED = 3
# A model may copy the place that a search gave, with the file's name.
_PLACE = re.compile(r"(:\d+(-\d+)?|,? page \d+):?$")
# A quote from a web page may leave out a link's address, and the marks of emphasis and of code.
_MARKUP = re.compile(r"\[([^\[\]]*)\]\((?:[^()\n]|\([^()\n]*\))*\)|\*+(?=\w)(?<!\w\*)|(?<=\S)\*+(?!\w)|`")


class Checked(TypedDict, total=False):
    """What was found of one citation. It has `problem`, or else where its quote stands."""

    file: str
    quote: str
    lines: list[int] | None
    page: int | None
    problem: str


async def check_citations(
    frame: Frame, citations: Sequence[Citation], toolbox: Toolbox, shown: Sequence[Attachment]
) -> str | None:
    """Fill in where each citation stands, or return why the answer cannot be used."""
    run = frame.run_state
    folders = [Folder(root) for root in dict.fromkeys([*toolbox.folders, *run.folders])]
    earlier_tasks = [message.text for message in run.history if message.role == "user"]
    text_files = text_files_in(earlier_tasks) | text_files_in(run.task)
    sources = _Sources(folders, by_shown_name(shown), list(run.attachments), text_files, run.web.pages)
    # An agent with tools may yet fetch what it cites, and a chat's earlier turn may have.
    may_find_sources = toolbox.schemas or run.is_later_turn
    if not (folders or sources.attachments or text_files or run.web.pages or may_find_sources):
        raise ConfigError(
            f"{frame.name} cites {citations[0].file!r:.80}, and the run has nothing to check that against. "
            "Give it an Attachment, a folder with Files, or WebPages.",
            path=frame.path,
        )
    claims = [[citation.file, citation.quote] for citation in citations]
    check = partial(sources.check, claims)
    step = frame.new_step(inspect_function(_check_step), claims, check)
    step.check_by_calling("a file that it cites has changed")
    checked: list[Checked] = await frame.result_of_step(step)
    problems = [each["problem"] for each in checked if "problem" in each]
    if problems:
        return recorded_text(" ".join(problems[:_MAX_PROBLEMS_TOLD]))
    for citation, each in zip(citations, checked, strict=True):
        lines = each["lines"]
        # A subclass may be frozen, and these count as set, so that a dump has them.
        vars(citation).update(file=each["file"], lines=tuple(lines) if lines else None, page=each["page"])
        citation.model_fields_set.update(("lines", "page"))
    return None


@tool(name=CHECK_STEP, idempotent=True)
@builtin_step("citations 1")
def _check_step() -> None:
    """Gives a name and a version to the step that checks citations. It is never called."""


def _plain_address(address: str) -> str:
    return address.strip().partition("#")[0].removesuffix("/")


class _Sources:
    """The files that an answer may cite. The model is told only of attachments that it has been shown."""

    def __init__(
        self,
        folders: list[Folder],
        shown: dict[str, Attachment],
        all: Sequence[Attachment],
        text_files: dict[str, str],
        pages: dict[str, list[str]],
    ) -> None:
        others = [(attachment.name, attachment) for attachment in all if attachment.name not in shown]
        self.attachments = [*shown.items(), *others]
        self._folders = folders
        self._text_files = text_files
        self._shown_names = [*shown, *text_files, *pages]
        self._pages = {_plain_address(address): list(texts) for address, texts in pages.items()}

    def check(self, claims: list[list[str]]) -> list[Checked]:
        texts: dict[str, list[tuple[str, Text | str]]] = {}
        for file, _ in claims:
            if file not in texts:
                texts[file] = list(self._read(file)) or list(self._read(_PLACE.sub("", file.strip())))
        checked = [self._check(file, quote, texts[file]) for file, quote in claims]
        for each in [each for each in checked if "problem" in each][:_MAX_PROBLEMS_TOLD]:
            holder = self._file_that_has(each["quote"])
            if holder:
                each["problem"] = (
                    f"The quote {each['quote']!r:.200} is not from {each['file']!r:.200}. Its file is "
                    f"{holder!r}."
                )
        return checked

    def _file_that_has(self, quote: str) -> str | None:
        """A model that has the words right and the file wrong mends that only if it is told which."""
        if len(quote) > MAX_QUOTE_CHARACTERS:
            return None
        names = list(self._shown_names)
        for folder in self._folders:
            names += [hit.file for hit in search_folder(folder, quote, _FILES_TRIED, None)["passages"]]
        for name in dict.fromkeys(names):
            if any(not isinstance(text, str) and find_quote(text, quote) for _, text in self._read(name)):
                return name
        return None

    def _check(self, file: str, quote: str, candidates: list[tuple[str, Text | str]]) -> Checked:
        if not candidates and file.lower().startswith(("http://", "https://")):
            problem = (
                f"The page {file!r:.200} has not been read in this run. Fetch it first, or cite another."
            )
            return Checked(file=file, quote=quote, problem=problem)
        if not candidates:
            names = list(self._shown_names)
            names += [path for folder in self._folders for path in folder.first_files(_MAX_CANDIDATES)]
            problem = f"There is no file {file!r:.200} to cite. {did_you_mean(file, names)}"
            return Checked(file=file, quote=quote, problem=problem.strip())

        problem = f"The quote {quote!r:.200} is not in {file}. Copy a few of its words exactly as they stand."
        for name, text in candidates:
            if isinstance(text, str):
                problem = f"No quote can be checked: {text}"
            elif text.is_blank:
                problem = f"{name} has no text, so no quote from it can be checked."
            elif len(quote) > MAX_QUOTE_CHARACTERS:
                problem = f"A quote from {name} is too long. Quote a sentence or two."
            elif place := find_quote(text, quote):
                is_web_page = _plain_address(name) in self._pages  # Its lines are only those of our Markdown.
                lines = list(place.lines) if place.lines and not is_web_page else None
                return Checked(file=name, quote=quote, lines=lines, page=place.page)
        return Checked(file=file, quote=quote, problem=problem)

    def _read(self, file: str) -> Iterator[tuple[str, Text | str]]:
        """Yield each file of this name, with its text or with why that cannot be read."""
        for markdown in self._pages.get(_plain_address(file), ()):
            yield file, Text([markdown])
            yield file, Text([_MARKUP.sub(r"\1", markdown)])
        if file in self._text_files:
            yield file, Text([self._text_files[file]])
        for name, attachment in self.attachments:
            if name == file:
                try:
                    yield file, content_in(attachment).text()
                except Unreadable as error:
                    yield file, f"{file} {error}"
        for folder in self._folders:
            try:
                yield folder.plain_path(file), folder.read_text(file, warn=False)
            except NoSuchFile:
                pass
            except ValueError as error:
                yield file, str(error)
