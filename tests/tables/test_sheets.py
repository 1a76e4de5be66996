"""Reading an xlsx workbook as a table."""

import re
import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from coterie import ConfigError
from coterie._tables.options import ReadOptions
from coterie._tables.table import Table


def workbook(*rows, merged=(), number_format="General", replace=(b"", b"")):
    """Write a workbook and return its name. `number_format` is that of A2, and `replace` edits its XML."""
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.active["A2"].number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("a.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, plain.read(name).replace(*replace))
    return "a.xlsx"


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (12345678, r"00000\-0000", "01234-5678"),
        (123456, "000", "123456"),
        (0.5, "0.0%_);[Red](0.0%)", "50%"),
        (5, r"0\%", "5%"),
        (5, '0"%"', "5%"),
        (5, "0_%", "5"),
        (0.5, "0.00", "0.5"),
        (1 / 3, "0.00", "0.333333333333333"),
        (0.00001, "General", "0.00001"),
        ("a_x000D_\nb_x000D_c_x000a_d_x0020_", "General", "a\nb\nc\nd_x0020_"),
    ],
)
def test_a_cell_reads_as_its_stored_value_with_its_leading_zeros_and_per_cent_sign(
    value, number_format, text
):
    assert Table(workbook(["a"], [value], number_format=number_format), ["a"]).rows == [{"a": text}]


def test_a_cell_merged_down_belongs_to_each_row():
    rows = ["Title"], ["text", "lang"], ["a", "nl"], ["b"], ["c"], [], ["d", "fr"]
    table = Table(workbook(*rows, merged=["A1:B1", "B3:B4", "A5:A6"]), ["text", "lang"])
    assert [[*row.values()] for row in table.rows] == [["a", "nl"], ["b", "nl"], ["c", ""], ["d", "fr"]]


def edited(cells, *, row="", due=False, prefix=False):
    """Return a table of column b, from a sheet whose second row has this XML and is followed by a third."""
    xml = (
        '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>'
        '<row><c t="inlineStr"><is><t>a</t></is></c><c t="inlineStr"><is><t>b</t></is></c></row>'
        f"<row {row}>{cells}</row><row><c><v>3</v></c><c><v>0</v></c></row></sheetData>"
        '<mergeCells><mergeCell ref="A2:A3"/></mergeCells></worksheet>'
    )
    if prefix:
        xml = re.sub("<(/?)", r"<\1x:", xml).replace("xmlns", "xmlns:x")
    plain = workbook(replace=(b'fullCalcOnLoad="1"', b'fullCalcOnLoad="1"' if due else b""))
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, xml if name.endswith("sheet1.xml") else old.read(name))
    return Table("b.xlsx", ["b"])


@pytest.mark.parametrize("prefix", [False, True])
@pytest.mark.parametrize(
    ("cells", "due", "rows"),
    [
        ('<c r="B2"><f>A2</f><v/></c>', False, {2}),
        ('<c/><c s="0"><f t="shared" si="0"/></c>', False, {2}),
        ('<c r="B2"><f>A2</f><v>0</v></c>', True, {2}),
        ('<c t="str" r="B2"><f>A2</f><v></v></c>', True, {2}),
        ('<c r="A2"><f t="array" ref="A2:B3">X</f><v>0</v></c><c r="B2"><v>0</v></c>', True, {2, 3}),
        ('<c r="B2" t="e"><f>A2</f><v>#N/A</v></c>', False, {2}),
        ('<c r="B2"><f>A2</f><v>0</v></c>', False, set()),
        ('<c r="B2"><f>A2</f><v>7</v></c>', True, set()),
        ('<c r="B2" t="str"><f>A2</f><v></v></c>', False, set()),
        ('<c r="A2"><f>B2</f></c><c r="B2"><v>0</v></c>', True, set()),
    ],
)
def test_a_wanted_formula_with_no_result_is_found_however_it_is_written(cells, due, rows, prefix):
    assert edited(cells, due=due, prefix=prefix).doubts.uncalculated == rows


@pytest.mark.parametrize("prefix", [False, True])
@pytest.mark.parametrize(
    ("row", "hidden"),
    [('hidden="1"', {2}), ('r="2" hidden="true"', {2}), ('ht="0"', {2}), ('hidden="false" ht="15"', set())],
)
def test_hidden_rows_and_merged_cells_are_found_however_they_are_written(row, hidden, prefix):
    table = edited("<c><v>1</v></c>", row=row, prefix=prefix)
    assert table.doubts.hidden == hidden
    assert [cells["a"] for cells in table.rows] == ["1", "1"]


def test_given_names_stand_in_for_a_sheets_header():
    table = Table(workbook([1, "a"], [2, "b"]), ["text"], ReadOptions(columns=["id", "text"]))
    assert table.rows == [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}]


def test_a_strict_workbook_is_named_as_one():
    strict = b"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument"
    with pytest.raises(ConfigError, match="is Strict Open XML"):
        Table(workbook(["a"], [1], replace=strict), ["a"])


def test_a_workbook_gives_its_cells_as_they_were_typed():
    book = Workbook()
    for row in (["Column", "Meaning"], ["value", "What it is"], ["id", "Its number"]):
        book.active.append(row)
    sheet = book.create_sheet("data")
    for row in (
        ["A title"],
        [],
        [None, "Value"],
        *([None, value] for value in (7, 0.1 + 0.2, 0.5, "007", True, datetime(2020, 1, 2))),
    ):
        sheet.append(row)
    sheet["B4"].number_format = "00000"
    sheet["B6"].number_format = "0%"
    book.save("a.xlsx")
    assert Table("a.xlsx", ["value"]).rows == [
        {"Value": text} for text in ("00007", "0.3", "50%", "007", "TRUE", "2020-01-02")
    ]
