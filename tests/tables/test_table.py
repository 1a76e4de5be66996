"""Reading CSV, TSV and JSON as a table, and making each row's task."""

import json
import os
from pathlib import Path

import pytest

from coterie import ConfigError
from coterie._tables.table import Table, columns_of

ROWS = [["007", 'Café, "€5"; ok\nor not?', "=1+1"], ["008", " two ", ""]]
CLEAN = 'id,question,answer\n007,"Café, ""€5""; ok\nor not?",=1+1\n008, two ,\n'
SEMICOLONS = 'id;question;answer\n007;"Café, ""€5""; ok\nor not?";=1+1\n008; two ;\n'
OBJECTS = [dict(zip(("id", "question", "answer"), row, strict=True)) for row in ROWS]
LINES = "\n".join(map(json.dumps, OBJECTS))


def read(name, content, wanted=("id", "question", "answer")):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = Table(name, wanted)
    return [[table.cell(row, column) for column in wanted] for row in table.rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("bom.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("mac.csv", CLEAN.replace("\n", "\r")),
        ("semicolons.CSV", SEMICOLONS.encode("cp1252")),
        ("sep.csv", "sep=;\n" + SEMICOLONS),
        (
            "unicode.txt",
            SEMICOLONS.replace('";=', '"\t=')
            .replace("id;question;", "id\tquestion\t")
            .replace("007;", "007\t")
            .replace("8; two ;", "8\t two \t")
            .encode("utf-16"),
        ),
        ("title.csv", 'Question\n"Exported, in May",,\n\n' + CLEAN + ",,\n\n"),
        ("case.csv", CLEAN.replace("id,question,answer", "ID,Question ,ANSWER,")),
        ("text.xls", CLEAN),
        ("invisible.csv", CLEAN.replace("question", "\u200bquestion")),
        ("joined.csv", "\ufeff" + CLEAN.replace("008", "\ufeffid,question,answer\n008")),
        ("chat.csv", f"```csv\n{CLEAN}```\n"),
        ("chat.jsonl", f"```json\n{LINES}\n```"),
        ("nan.jsonl", LINES.replace('""}', "NaN}")),
        ("padded.csv", CLEAN.replace("007", "007\0\0").replace("=1+1", "=1+1\0")),
        ("short.csv", CLEAN.replace("two ,", "two ")),
        ("lines.jsonl", "\ufeff\n" + LINES.replace('"question"', '"Question"', 1) + "\r\n\r\n"),
        ("lines.json", LINES.encode("utf-16")),
        ("list.json", json.dumps(OBJECTS, indent=2)),
        ("list.jsonl", json.dumps(OBJECTS)),
        ("wrapped.json", json.dumps({"version": 1, "rows": OBJECTS})),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, content):
    assert read(name, content) == ROWS


def test_one_column_and_tabs_need_no_quotes():
    assert read("a.csv", "text\nyes, please\nno\n", ["text"]) == [["yes, please"], ["no"]]
    assert read("a.tsv", 'text\tn\n"Hi" he said\t1\n', ["text"]) == [['"Hi" he said']]
    assert read("a.csv", 'n, text\n1, "a, b"\n', ["text"]) == [["a, b"]]
    assert read("a.csv", "text\n" + "x" * 200_000, ["text"]) == [["x" * 200_000]]


def test_a_column_is_found_however_its_accents_are_composed():
    assert read("a.csv", "cafe\u0301\nx", ["caf\xe9"]) == [["x"]]


def test_a_cell_that_names_a_column_is_not_silently_taken_for_the_header(caplog):
    assert read("a.csv", ",text\n0,a\n1,text\n2,b", ["text"]) == [["a"], ["text"], ["b"]]
    assert read("a.csv", "A title\nid,text\n1,a", ["text"]) == [["a"]]
    assert not caplog.text
    read("a.csv", "body,kind\nHi,text\nBye,mail", ["text"])
    assert "Row 2 of a.csv is taken as the header" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "questions"),
    [
        ("cp1250", ["Gdzie leży Gdańsk?", "Ile kosztuje żółty ręcznik?", "Kiedy będzie śniadanie?"]),
        ("cp1251", ["Привет", "Сколько стоит билет?", "Когда придёт поезд?"]),
        ("shift_jis", ["東京はどこですか", "切符はいくらですか", "電車はいつ来ますか"]),
        ("cp1252", ["Preis 5 €", "¿Dónde está el señor?", "Où est le café ?"]),
        ("cp1253", ["Πού είναι το δέμα μου", "Θέλω νέο κωδικό.", "Πότε φτάνει."]),
        ("cp1254", ["Kargom nerede?", "Şifremi değiştirmek istiyorum.", "Sipariş gelmedi."]),
        ("gbk", ["我的包裹在哪里", "请给我退款。", "我无法登录。"]),
        ("cp949", ["환불해 주세요.", "배송은 언제 되나요?", "똠양꿍은 얼마인가요?"]),
    ],
    ids=["Polish", "Russian", "Japanese", "Western", "Greek", "Turkish", "Chinese", "Korean"],
)
def test_a_csv_in_a_legacy_code_page_is_read_with_a_warning(encoding, questions, caplog):
    lines = ["id;question"] + [f"{number};{question}" for number, question in enumerate(questions)]
    content = "\r\n".join(lines).encode(encoding)
    assert read("a.csv", content, ["question"]) == [[question] for question in questions]
    assert "a.csv is not UTF-8, so it is read as" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Title\nid;prompt;answer\n1;2;3",
            "no column 'question'. Its columns are: id, prompt, answer.",
        ),
        ("a.jsonl", '{"id": 1, "questions": 2}', "Its columns are: id, questions. Did you mean 'questions'"),
        ("a.csv", "id,question,answer\n1,a, b,c\n", "a.csv:2: this row has 4 cells"),
        ("a.csv", 'id,question,answer\n1,a,b\n2,"open,c\n3,d,e\n', "a.csv:3: a quoted cell is not closed"),
        ("a.csv", "id,question,question,answer\n1,2,3,4", "more than one column 'question'"),
        ("a.csv", "id,question,answer\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.csv", "id;text\n1;Hello, world, again\n2;x", "no column 'question'. Its columns are: id, text."),
        ("a.csv", "text\nHello, world\nfoo", "Its columns are: text."),
        ("a.tsv", 'id\tquestion\tanswer\n1\t"a\nb"\tc\n2\t"Hi" she said\td', "a.tsv:4: a quoted cell"),
        ("a.csv", b"\xef\xbb\xbfid,question,answer\n3,caf\xe9", "a.csv:2: .*Save it as UTF-8"),
        ("a.parquet", b"PAR1\0\0", "is not text"),
        ("a.xlsx", b"PK\x03\x04 broken", "cannot be read as xlsx"),
        ("a.jsonl", '{"id": 1}\n{"id": \n', "a.jsonl:3: this is not JSON"),
        ("a.jsonl", '{"question": "a", "question": "b"}', "gives 'question' as both 'a' and 'b'"),
        ("a.json", '[{"question": {"n": 1, "n": 2}}]', "a.json: one object gives 'n' as both 1 and 2"),
        ("a.json", "[" * 100_000, "this is not JSON"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "If it is xls, ods or protected, save it as plain xlsx"),
        ("a.csv", "id,question,answer\n1,2,3\nquestion,id,answer\n", "a.csv:3: the header comes again"),
        ("a.json", '[{"id": 1},\n]', "this is not JSON: .*spare comma"),
        ("a.json", '{"id": {"0": 1, "1": 2}, "question": {"0": "a", "1": "b"}}', "is not a list of rows"),
        ("a.json", '{"id": [1, 2], "question": ["a", "b"]}', "is not a list of rows"),
        ("a.json", '["a"]', "row 1 is 'a', and not an object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_broken_is_named(name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(name, content)


def test_a_key_that_is_doubled_with_one_value_is_not_ambiguous():
    doubled = '{"id": 1, "question": "a", "answer": [2], "answer": [2]}'
    assert read("a.jsonl", doubled) == read("b.jsonl", '{"id": 1, "question": "a", "answer": [2]}')


def test_a_file_past_the_limit_is_refused_unread():
    Path("a.csv").touch()
    os.truncate("a.csv", 2**33)
    with pytest.raises(ConfigError, match="over the limit of 512 MiB"):
        Table("a.csv", [])


def test_a_template_is_filled_once_and_json_in_it_is_literal():
    template = 'As {"to": 1}, put {Source Text} in {lang}'
    table = Table([{"source_text": "{lang}", "lang": "Dutch"}, {"lang": " "}], columns_of(template))
    assert [table.task(row, template) for row in table.rows] == ['As {"to": 1}, put {lang} in Dutch', ""]
    assert columns_of("Do {Customer's note} by {Q1: when, where}") == ["Customer's note", "Q1: when, where"]


@pytest.mark.parametrize(
    ("name", "content", "numbers"),
    [
        ("a.csv", 'Title\n\nq,a\n"two\nlines",1\n\nq,a\nx,2\n', [4, 7]),
        ("a.jsonl", '\n{"q": 1}\n\n{}\n{"q": 2}\n', [2, 5]),
        ("a.json", '[\n{"q": 1},\n{},\n{"q": 2}]', [1, 3]),
    ],
)
def test_a_row_has_the_number_that_its_author_sees(name, content, numbers):
    Path(name).write_text(content, encoding="utf-8")
    assert Table(name, ["q"]).numbers == numbers
