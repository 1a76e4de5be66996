"""Reading an xlsx workbook as a table."""

import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from coterie import ConfigError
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


def test_a_wanted_formula_needs_a_saved_value(caplog):
    rows = ["a", "b"], ["#N/A", "=A2"]
    with pytest.raises(ConfigError, match="the formula in B2 has no saved value"):
        Table(workbook(*rows), ["b"])
    assert Table(workbook(*rows, replace=(b'r="B2"', b'r="B2" t="str"')), ["b"]).rows[0]["b"] == ""
    assert Table(workbook(*rows, replace=(b"</f>", b"</f><v>7</v>")), ["b"]).rows[0]["b"] == "7"
    assert not caplog.text
    assert Table(workbook(*rows), ["a"]).rows[0]["a"] == "#N/A"
    assert "errors such as #N/A, first in A2" in caplog.text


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
