"""Data files that are gzipped, piped, without a header, or over a limit."""

import gzip
import io
import itertools
import json
import os
import random
from pathlib import Path

import pytest
from openpyxl import Workbook

from coterie import ConfigError
from coterie._tables import data_file, delimited, grids, json_size
from coterie._tables.options import ReadOptions
from coterie._tables.table import Table

LIMIT = 50
TOO_MANY = f"over the limit of {LIMIT} rows"
ROW = json.dumps({"text": 'a\\", [{', "more": [{"a": 1}, {}]})
FORMS = {
    "list.json": lambda count: "[" + ",\n".join([ROW] * count) + "]",
    "wrapped.json": lambda count: '{"tags": [1, 2], "rows": [' + ",".join([ROW] * count) + "]}",
    "lines.jsonl": lambda count: f"{ROW}\n\n" * count,
    "flat.jsonl": lambda count: '{"text": "a", "n": 1}\n' * count,
    "titled.csv": lambda count: "Title\n\nid;text\n" + '1;"two\nlines"\n;\n' * count,
    "joined.csv": lambda count: "\ufeffid,text\r\n1,上海\r\n" * count,
    "padded.csv": lambda count: "id, text\n" + '1, "two\nlines"\n' * count,
    "tabs.tsv": lambda count: "id\ttext\r" + '1\t5" disk\r' * count,
    "unquoted.tsv": lambda count: "id\ttext\n" + '1\t"No, he said\n' + "2\tb\n" * (count - 1),
}


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(grids, "MAX_ROWS", LIMIT)
    monkeypatch.setattr(delimited, "MAX_ROWS", LIMIT)
    monkeypatch.setattr(data_file, "_TOP_BYTES", 2 * LIMIT)
    monkeypatch.setattr(json_size, "_CHUNK_CHARACTERS", LIMIT)


def texts(name, content, **options):
    Path(name).write_bytes(content)
    table = Table(name, ["text"], ReadOptions(**options))
    return [table.cell(row, "text") for row in table.rows]


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize(
    "pack",
    [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())],
    ids=["UTF-8", "UTF-16", "gzip"],
)
@pytest.mark.parametrize("name", FORMS)
def test_a_file_at_the_limit_is_read_and_one_past_it_is_never_loaded(name, pack, monkeypatch):
    assert len(texts(name, pack(FORMS[name](LIMIT)))) == LIMIT
    monkeypatch.delattr(data_file, "read_rest")
    with pytest.raises(ConfigError, match=TOO_MANY):
        texts(name, pack(FORMS[name](LIMIT + 1)))


ROWS = [{"text": "a"}] * (LIMIT + 1)


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt", "a"])
@pytest.mark.parametrize("indent", [None, 0])
@pytest.mark.parametrize(
    "document",
    [{"data": {"rows": ROWS}}, {"data": [{"rows": ROWS}]}, [ROWS], dict(enumerate(ROWS)), ["a"] * len(ROWS)],
    ids=["nested", "within a row", "within a list", "by index", "texts"],
)
def test_json_of_any_shape_and_name_is_counted_before_it_is_loaded(document, indent, name, monkeypatch):
    monkeypatch.delattr(data_file, "read_rest")
    with pytest.raises(ConfigError, match=TOO_MANY):
        texts(name, json.dumps(document, indent=indent).encode())


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("1,a\n" * (LIMIT + 2), TOO_MANY),
        ("text\n" + "a" * 500 + "\n" + "b\n" * LIMIT, TOO_MANY),
        ("text,n\n" + "1," * 500, "over the limit of 20 cells"),
    ],
    ids=["all like the header", "after a long line", "one endless row"],
)
def test_delimited_text_of_any_shape_is_counted_before_it_is_loaded(content, complaint, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_COUNTED_LINE", 400)
    monkeypatch.setattr(delimited, "MAX_COLUMNS", 20)
    monkeypatch.delattr(data_file, "read_rest")
    with pytest.raises(ConfigError, match=complaint):
        texts("a.csv", content.encode())


@pytest.mark.parametrize(
    ("name", "content", "columns", "cells"),
    [
        ("a.jsonl", '["1", "a"]\n', ["id", "text"], ["a"]),
        ("a.jsonl", '[1, ["a", "b"]]\n', ["id", "text"], [["a", "b"]]),
        ("a.json", '["1", "a"]', ["id", "text"], ["a"]),
        ("a.txt", '["1", "a"]\n["2", "b"]', ["id", "text"], ["a", "b"]),
        ("a.jsonl", '[["1", "a"], ["2", "b"]]', ["id", "text"], ["a", "b"]),
        ("a.txt", '[\n"a",\n"b"\n]', ["text"], ["a", "b"]),
        ("a.csv", '["x"],a\n', ["id", "text"], ["a"]),
    ],
)
def test_a_list_of_values_is_a_row_or_a_column_as_the_given_names_show(name, content, columns, cells):
    assert texts(name, content.encode(), columns=columns) == cells


@pytest.mark.usefixtures("small_limit")
def test_json_is_counted_rightly_wherever_its_chunks_end(monkeypatch):
    chance = random.Random(0)
    for _ in range(100):
        monkeypatch.setattr(json_size, "_CHUNK_CHARACTERS", chance.randint(1, 40))
        cells = ["".join(chance.choices('\\"[]{},é\n', k=chance.randint(0, 5))) for _ in range(LIMIT + 1)]
        rows = [{cell: chance.choice([cell, [cell, {}], {"a": []}])} for cell in cells]
        write = chance.choice([json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
        json_size.check_json_size(io.StringIO(write(rows[1:])), "a")
        with pytest.raises(ConfigError, match=TOO_MANY):
            json_size.check_json_size(io.StringIO(write(rows)), "a")


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("row", [{"text": "a"}, {}])
def test_endless_rows_from_python_are_refused_at_the_first_too_many(row):
    taken = itertools.count()
    with pytest.raises(ConfigError, match=TOO_MANY):
        Table((row for _ in taken), ["text"])
    assert next(taken) == LIMIT + 1


@pytest.mark.usefixtures("small_limit")
def test_a_sheet_is_held_to_the_limit():
    book = Workbook()
    for cell in ["text", *range(LIMIT)]:
        book.active.append([cell])
    book.save("a.xlsx")
    assert len(Table("a.xlsx", ["text"]).rows) == LIMIT
    book.active.append(["one more"])
    book.save("a.xlsx")
    with pytest.raises(ConfigError, match=TOO_MANY):
        Table("a.xlsx", ["text"])


@pytest.mark.usefixtures("small_limit")
@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="Pipes have no path here.")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_like_a_file(pack):
    def read(count):
        reader, writer = os.pipe()
        with os.fdopen(reader, "rb"):
            with os.fdopen(writer, "wb") as file:
                file.write(pack(b"text\n" + b"hello\n" * count))
            return Table(f"/dev/fd/{reader}", ["text"]).rows

    assert read(LIMIT) == [{"text": "hello"}] * LIMIT
    with pytest.raises(ConfigError, match=TOO_MANY):
        read(LIMIT + 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n') + gzip.compress(b'{"text": "b"}\n')),
        ("a.JSON.GZ", gzip.compress(b'{"rows": [{"text": "a"}, {"text": "b"}]}')),
        ("packed.csv", gzip.compress(b"text\na\nb\n")),
        ("unpacked.csv.gz", b"text\na\nb\n"),
    ],
    ids=["joined", "wrapped", "not named so", "only named so"],
)
def test_gzip_is_known_by_its_content(name, content):
    assert texts(name, content) == ["a", "b"]


def test_gzip_that_is_cut_short_or_unpacks_too_far_is_refused(monkeypatch):
    with pytest.raises(ConfigError, match="damaged or incomplete gzip"):
        texts("a.csv.gz", gzip.compress(b"text\na\nb\n")[:-6])
    monkeypatch.setattr(data_file, "MAX_BYTES", 2**20)
    with pytest.raises(ConfigError, match="unpacks to over the limit of 1 MiB"):
        texts("a.csv.gz", gzip.compress(b"\n" * 2**21))


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", b'1,"a, b"\n2,text\n', ["id", "text"]),
        ("a.csv", b"1;a, b\n2;text\n", ["id", "text"]),
        ("a.tsv", b"1\ta, b\tx\n2\ttext\n", ["id", "text", "note"]),
        ("a.txt", b"a, b\ntext\n", ["text"]),
        ("header.csv", b'ID,Text\n1,"a, b"\n2,text\n', ["id", "text"]),
        ("a.json", b'[[1, "a, b"], [2, "text"]]', ["id", "text"]),
        ("a.jsonl", b'"a, b"\n"text"\n', ["text"]),
    ],
)
def test_given_names_stand_in_for_a_header(name, content, columns):
    assert texts(name, content, columns=columns) == ["a, b", "text"]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (b"1,a\n2,b\n", [], "no column 'text'.*name its columns with --columns"),
        (b"1,a,x\n2,b,y\n", ["id", "text"], "a.csv:1: this row has 3 cells, and --columns has 2"),
        (b"1,a\n2,b\n", ["id", "text", "note"], "--columns has 3 names, and the rows of a.csv have 2"),
    ],
)
def test_names_that_are_missing_or_do_not_fit_are_reported(content, columns, message):
    with pytest.raises(ConfigError, match=message):
        texts("a.csv", content, columns=columns)


def test_a_named_encoding_is_used_without_a_guess_or_a_warning(caplog):
    assert texts("a.csv", "text\n£30\n".encode("cp1252"), encoding="windows-1252") == ["£30"]
    assert texts("a.csv", "text\nGröße\n".encode("cp850"), encoding="cp850") == ["Größe"]
    assert texts("a.csv", "text\né\n".encode("utf-8-sig"), encoding="utf-8") == ["é"]
    assert not caplog.text
    with pytest.raises(ConfigError, match=r"a\.csv:3: this is not UTF-8 text.*--encoding"):
        texts("a.csv", b"text\na\ncaf\xe9\n", encoding="utf-8")
