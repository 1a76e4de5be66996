"""The passage index: what a search finds, and what it reads to find it."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from benchmarks.search import questions_and_files, share_answered
from coterie import Agent, ConfigError, Context, Files, run
from coterie._documents.folder import Folder
from coterie._documents.index_file import index_path
from coterie._documents.passages import MAX_PASSAGE_BYTES, split_into_passages
from coterie._documents.readers import Text
from coterie.testing import ScriptedModel, call
from tests.support.documents import pdf, photo, picture, saved, scan, shown, slides, word

FILLER = "The committee met and noted the figures without further comment. " * 6


@pytest.fixture
def files():
    saved("docs/leave.md", f"# Pay\n\n{FILLER}\n\n# Leave\n\nStaff get 25 days\nof holiday.\n")
    saved("docs/lease.pdf", pdf(FILLER, "The rent is 900 a month."))
    saved("docs/hr/policy.docx", word(FILLER, "Bicycles go in the cellar."))
    saved("docs/plan.pptx", slides("Welcome", "We open a shop in Oslo"))
    return Files("docs")


@pytest.fixture
def reads(monkeypatch):
    """The paths of the files that have been read."""
    paths = []
    read_bytes = Folder.read_bytes
    monkeypatch.setattr(Folder, "read_bytes", lambda self, path: paths.append(path) or read_bytes(self, path))
    return paths


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "How long are the holidays?",
            ("leave.md", (5, 8), None, "# Leave\n\nStaff get 25 days\nof holiday."),
        ),
        ("RENT", ("lease.pdf", None, 2, "The rent is 900 a month.")),
        ("bicycle", ("hr/policy.docx", (3, 3), None, "Bicycles go in the cellar.")),
        ("shops", ("plan.pptx", None, 2, "We open a shop in Oslo")),
    ],
)
async def test_a_hit_is_a_whole_passage_with_its_lines_or_its_page(files, query, expected):
    [hit] = await files.passages(query, k=1)
    assert (hit.file, hit.lines, hit.page, hit.text) == expected


def test_a_model_is_told_each_place_and_each_file_that_could_not_be_read(files):
    saved("docs/cut.pdf", pdf("The rent.")[:-200])
    saved("docs/locked.pdf", pdf("The rent.", password="x"))
    saved("docs/scan.pdf", scan("The rent."))
    assert files.search("rent holiday") == (
        "lease.pdf, page 2: The rent is 900 a month.\n\n"
        "leave.md:5-8: # Leave\n\nStaff get 25 days\nof holiday.\n\n"
        "[Not searched: cut.pdf is cut short: its end is missing. locked.pdf is encrypted. Save a copy that "
        "has no password. scan.pdf is a scan with no text.]"
    )


async def test_code_is_told_too(files, caplog):
    async def team(ctx: Context, task):
        return list((await files.passages(task)).unread)

    saved("docs/logo.png", picture())
    assert (await run(team, "rent")).warnings == []
    saved("docs/scan.pdf", scan("The rent."))
    done = await run(team, "rent")
    assert done.output == ["logo.png", "scan.pdf"]
    assert [warning.text for warning in done.warnings] == ["Not searched: scan.pdf is a scan with no text."]
    caplog.clear()
    await files.passages("rent")
    await files.passages("rent")
    assert caplog.messages == ["Not searched: scan.pdf is a scan with no text."]


async def test_after_an_edit_only_that_file_is_read_again(files, reads):
    await files.passages("rent")
    assert len(reads) == 4
    reads.clear()
    await Files("docs").passages("rent")
    assert reads == []

    before = Path("docs/leave.md").stat()
    saved("docs/leave.md", Path("docs/leave.md").read_text(encoding="utf-8").replace("25", "30"))
    os.utime("docs/leave.md", ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` would.
    assert "30 days" in (await files.passages("holiday"))[0].text
    assert reads == ["leave.md"]


async def test_the_index_follows_moves_and_keeps_no_text_of_a_deleted_file(files):
    await files.passages("rent")
    Path("docs/lease.pdf").rename("docs/hr/old.pdf")
    Path("docs/hr/policy.docx").unlink()
    assert [hit.file for hit in await files.passages("rent bicycles")] == ["hr/old.pdf"]
    index = index_path(files.folder)
    assert b"Bicycles go" not in index.read_bytes()
    assert stat.S_IMODE(index.parent.stat().st_mode) == 0o700

    shutil.rmtree("docs")
    await Files(".").passages("rent")
    assert not index.exists()


async def test_a_damaged_index_is_made_again_and_a_cache_that_cannot_be_written_is_done_without(
    files, monkeypatch
):
    await files.passages("rent")
    index_path(files.folder).write_bytes(b"not a database" * 500)
    assert (await files.passages("rent"))[0].page == 2
    monkeypatch.setenv("COTERIE_CACHE", str(saved("file", "x") / "cache"))
    assert (await files.passages("rent"))[0].page == 2


async def test_a_file_is_read_once_its_library_is_there(files, monkeypatch):
    saved("docs/lease.pdf", pdf("No other test has read this rent."))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdfium2", None)
        assert 'pip install "coterie[documents]"' in files.search("rent")
    assert files.search("rent") == "lease.pdf, page 1: No other test has read this rent."


@pytest.mark.parametrize("query", ['"', 'rent" OR *', "NEAR(", "\0", "", "\ud800 rent", "rent " * 9000])
async def test_any_query_is_only_words(files, query):
    assert [hit.file for hit in await files.passages(query)] == (["lease.pdf"] if "rent" in query else [])


@pytest.mark.parametrize(
    "text", ["One sentence of five words. " * 300, "word\n" * 2000, "字" * 5000, "x" * 5000, "好的。" * 2000]
)
def test_passages_are_bounded_and_leave_nothing_out(text):
    numbered = "".join(
        f"{part}{number}"
        for number, part in enumerate([text[at : at + 200] for at in range(0, len(text), 200)])
    )
    passages = list(split_into_passages("a", Text([numbered])))
    assert max(len(passage.text.encode()) for passage in passages) <= MAX_PASSAGE_BYTES
    covered = 0
    for passage in passages:
        start = numbered.index(passage.text)
        assert not numbered[covered:start].strip()
        assert passage.lines[0] == numbered.count("\n", 0, start) + 1
        covered = start + len(passage.text)
    assert covered == len(numbered)


@pytest.mark.parametrize("language", ["en", "zh"])
async def test_the_first_five_passages_hold_the_answer_to_96_in_100_questions(data, language):
    questions = questions_and_files(data / "xquad" / f"xquad.{language}.json", Path("articles"))
    share, longest = await share_answered(Files("articles"), questions)
    assert share >= 0.96
    assert longest <= 8000


async def test_passages_are_a_recorded_untrusted_step_that_a_rerun_makes_again_after_an_edit(files):
    async def team(ctx: Context, task):
        return (await files.passages(task, k=1))[0].text

    first = await run(team, "rent")
    assert first.history[0]._untrusted == "passages"
    assert (await run(team, "rent", reuse=first.id)).reused == ["team/passages#1"]
    saved("docs/lease.pdf", pdf("The rent is 950."))
    assert (await run(team, "rent", id=first.id)).output == "The rent is 900 a month."
    assert (await run(team, "rent", reuse=first.id)).output == "The rent is 950."


def test_a_document_is_read_by_its_own_pages(files):
    saved("docs/long.pdf", pdf(*[f"Part {number}. {FILLER * 13}" for number in range(1, 6)]))
    text = files.read("long.pdf", page=2)
    assert text.startswith("[Page 2]\nPart 2.")
    assert text.endswith("[It has 5 pages. Ask for the next with `page` 4.]")
    with pytest.raises(ValueError, match="has no page 6"):
        files.read("long.pdf", page=6)


@pytest.mark.parametrize("inputs", [["text"], ["image"]])
async def test_a_picture_in_a_folder_is_shown_to_a_model_that_takes_it(files, inputs):
    saved("docs/photo.png", picture())
    model = ScriptedModel(call("read_file", path="photo.png"), "Done.")
    model.inputs = inputs
    done = await run(Agent("a", tools=[files]), "x", model=model)
    assert (shown(model.requests[1]), len(done.warnings)) == (
        ([photo()], 0) if "image" in inputs else ([], 1)
    )


async def test_a_mistaken_k_is_refused(files):
    with pytest.raises(ConfigError, match="k "):
        await files.passages("rent", k=0)
