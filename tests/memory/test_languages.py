"""A search by words finds them in any script, without spaces and with particles or endings attached."""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Agent, Files, Memory, run
from coterie.testing import ScriptedModel
from tests.memory.languages import NOTE_OF_QUERY, NOTES, UNRELATED_QUERIES
from tests.memory.recalling import recalled_texts

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1" / "runs.db"


async def best_notes(memory):
    return {query: "".join(await recalled_texts(memory, query, 1)) for query in NOTE_OF_QUERY}


async def test_a_memory_finds_each_note_and_nothing_unrelated():
    memory = Memory()
    await memory.remember_all(NOTES)
    assert await best_notes(memory) == NOTE_OF_QUERY
    assert [await memory.recall(query) for query in UNRELATED_QUERIES] == [[]] * len(UNRELATED_QUERIES)


def test_a_search_of_files_finds_each_note_and_nothing_unrelated():
    Path("notes").mkdir()
    for number, note in enumerate(NOTES):
        Path(f"notes/{number}.txt").write_text(note, encoding="utf-8")
    search = Files("notes").search
    assert {query: search(query).split("\n")[0].partition(" ")[2] for query in NOTE_OF_QUERY} == NOTE_OF_QUERY
    assert {search(query) for query in UNRELATED_QUERIES} == {"Nothing matches."}


def test_a_search_of_files_prefers_a_name_with_underscores_whole():
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("max tokens", encoding="utf-8")
    Path("notes/b.txt").write_text("max_tokens를 올려요", encoding="utf-8")
    Path("notes/c.txt").write_text("Something else.", encoding="utf-8")
    assert Files("notes").search("max_tokens") == "b.txt:1: max_tokens를 올려요\na.txt:1: max tokens"


@pytest.mark.parametrize("filler", ["e\u0301 ", "\u1112\u1161\u11ab ", "㈱ ", "plain "])
def test_the_part_of_a_long_line_that_is_shown_holds_the_match(filler):
    Path("notes").mkdir()
    Path("notes/a.txt").write_text(f"{filler * 999}退款{filler * 999}", encoding="utf-8")
    assert "退款" in Files("notes").search("如何退款")


async def test_the_order_of_characters_decides_between_notes_that_have_the_same_ones():
    memory = Memory()
    await memory.remember_all(["他在上海", "他在海上"])
    assert await recalled_texts(memory, "上海", 1) == ["他在上海"]


async def test_a_forgotten_note_in_any_script_is_not_found():
    memory = Memory()
    for id in await memory.remember_all(NOTES[:8]):
        await memory.forget(id)
    await memory.remember("tea")
    assert set((await best_notes(memory)).values()) == {""}


async def test_a_fact_is_chosen_by_a_word_that_has_a_particle():
    memory = Memory(tokens=20)
    await memory.learn("알레르기", "땅콩")
    for number in range(9):
        await memory.learn(f"fact {number}", "green")
    model = ScriptedModel("Done.")
    await run(Agent("aide", memory=memory), "땅콩을 먹어도 될까요?", model=model)
    assert "- 알레르기: 땅콩" in model.requests[0].messages[0].text


async def test_the_notes_of_a_format_1_file_are_found_before_and_after_it_is_migrated():
    shutil.copy(FORMAT_1, "m.db")
    with closing(sqlite3.connect("m.db")) as old, old:
        old.execute("INSERT INTO scopes (number, name) VALUES (99, 'old')")
        insert = "INSERT INTO memories (scope, text, fields, time, untrusted) VALUES (99, ?, '{}', 0, '')"
        for note in NOTES:
            id = old.execute(insert, [note]).lastrowid
            old.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [99 * 2**36 + id, note])
    before = Path("m.db").read_bytes()

    memory = Memory("m.db", scope="old")
    assert await best_notes(memory) == NOTE_OF_QUERY
    assert Path("m.db").read_bytes() == before
    [hit] = await memory.recall("땅콩")
    assert await memory.forget(hit.id)
    assert await best_notes(memory) == NOTE_OF_QUERY | {"땅콩": ""}


async def test_the_notes_of_a_format_1_database_are_found_before_and_after_it_is_migrated(request):
    if not request.config.getoption("--postgres"):
        pytest.skip("it is about PostgreSQL's index")
    import psycopg

    url = os.environ["COTERIE_STORE"]
    with psycopg.connect(url, autocommit=True) as old:
        old.execute(gzip.decompress(FORMAT_1.with_name("runs.sql.gz").read_bytes()))
        [scope] = old.execute("INSERT INTO coterie.scopes (name) VALUES ('old') RETURNING number").fetchone()
        insert = """
        WITH added AS (
            INSERT INTO coterie.memories (scope, text, fields, time, untrusted) VALUES (%s, %s, '{}', 0, '')
            RETURNING id, scope, text
        )
        INSERT INTO coterie.words SELECT id, scope, strip(to_tsvector('coterie.every_word', text)) FROM added
        """
        for note in NOTES:
            old.execute(insert, [scope, note])

    memory = Memory(url, scope="old")
    assert await best_notes(memory) == NOTE_OF_QUERY
    await memory.learn("migrated", True)
    assert await best_notes(memory) == NOTE_OF_QUERY
