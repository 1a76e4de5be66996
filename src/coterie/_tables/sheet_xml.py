"""Finding in a sheet's XML what openpyxl does not report when it streams the sheet's values.

That is merged cells, hidden rows, and formulas that have no result. The XML is parsed, and not searched,
since programs differ in their prefixes, their order of attributes, and whether they give cells addresses.
"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Set
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from coterie._tables.grids import check_row_count

_TRUE = ("1", "true")


class CellRange(NamedTuple):
    """One or more cells down a column. Column A is 0."""

    column: int
    first_row: int
    last_row: int


class SheetScan:
    """What the rows beneath a sheet's header hold, besides their values.

    Args:
        source: What to call the file in a message.
        header_row: The number of the header's row, or 0 if there is none.
        wanted_columns: The indexes of the columns whose formulas matter.
        is_calculation_due: Whether the workbook asks to be calculated when it is opened. A library that
            cannot calculate asks for that, and may store 0 as each formula's result.

    Attributes:
        merges: The first column of each merged range.
        hidden_rows: The numbers of the rows that a filter, a collapsed group or a person has hidden.
        uncalculated_rows: The numbers of the rows in which a wanted formula has no result, or an error.
    """

    def __init__(
        self, source: str, header_row: int, wanted_columns: Set[int], is_calculation_due: bool
    ) -> None:
        from openpyxl.utils import column_index_from_string, range_boundaries

        self.merges: list[CellRange] = []
        self.hidden_rows: set[int] = set()
        self.uncalculated_rows: set[int] = set()
        self._source = source
        self._header_row = header_row
        self._wanted_columns = wanted_columns
        self._is_calculation_due = is_calculation_due
        self._column_number = column_index_from_string
        self._boundaries = range_boundaries
        self._row = 0
        self._column = -1
        self._last_filled_row = header_row
        self._filled_rows = 0
        self._cell_type = ""
        self._has_formula = False
        self._value = ""
        self._is_in_value = False
        # An array formula is stored in its first cell alone. This has the last row that one fills, by column.
        self._array_ends: dict[int, int] = {}

    def start(self, name: str, attributes: Mapping[str, str]) -> None:
        """Note the start of an element."""
        tag = name.rpartition(":")[2]
        if tag == "c":
            self._start_cell(attributes)
        elif tag == "v":
            self._is_in_value = True
        elif tag == "row":
            self._start_row(attributes)
        elif tag == "f":
            self._start_formula(attributes)
        elif tag == "mergeCell":
            first_column, first_row, _, last_row = self._range(attributes["ref"])
            if first_row > self._header_row:
                self.merges.append(CellRange(first_column, first_row, last_row))

    def text(self, text: str) -> None:
        """Note the text within an element."""
        if self._is_in_value:
            self._value += text

    def end(self, name: str) -> None:
        """Note the end of an element."""
        self._is_in_value = False
        if name.rpartition(":")[2] != "c" or self._row <= self._header_row:
            return
        if self._column in self._wanted_columns and self._lacks_result():
            self.uncalculated_rows.add(self._row)
        is_filled = self._value or self._cell_type == "inlineStr" or self._row in self.uncalculated_rows
        if is_filled and self._row > self._last_filled_row:
            self._last_filled_row = self._row
            self._filled_rows += 1
            check_row_count(self._filled_rows, self._source)

    def _start_row(self, attributes: Mapping[str, str]) -> None:
        self._row = int(float(attributes.get("r", self._row + 1)))
        self._column = -1
        if attributes.get("hidden") in _TRUE or float(attributes.get("ht", 1)) == 0:
            self.hidden_rows.add(self._row)

    def _start_cell(self, attributes: Mapping[str, str]) -> None:
        if "r" in attributes:
            self._column = self._column_number(attributes["r"].rstrip("0123456789").strip("$")) - 1
        else:
            self._column += 1
        self._cell_type = attributes.get("t", "n")
        self._has_formula = self._row <= self._array_ends.get(self._column, 0)
        self._value = ""

    def _start_formula(self, attributes: Mapping[str, str]) -> None:
        self._has_formula = True
        if attributes.get("t") == "array" and "ref" in attributes:
            first_column, _, last_column, last_row = self._range(attributes["ref"])
            for column in range(first_column, last_column + 1):
                self._array_ends[column] = last_row

    def _lacks_result(self) -> bool:
        if self._cell_type == "e":
            return True
        if not self._has_formula or self._cell_type == "inlineStr":
            return False
        if self._cell_type == "str":  # Empty text is a result, if anything has calculated it.
            return self._is_calculation_due and not self._value
        is_placeholder = self._is_calculation_due and self._cell_type == "n" and self._value in ("0", "0.0")
        return is_placeholder or not self._value

    def _range(self, reference: str) -> tuple[int, int, int, int]:
        """Return the first column, first row, last column and last row of a range such as "A2:B5"."""
        first_column, first_row, last_column, last_row = (bound or 1 for bound in self._boundaries(reference))
        return first_column - 1, first_row, last_column - 1, last_row


def scan_sheet(
    archive: zipfile.ZipFile, path: str, source: str, header_row: int, wanted_columns: Set[int]
) -> SheetScan:
    """Scan the sheet at a path in a workbook. Raise `ConfigError` at the first row past the limit."""
    scan = SheetScan(source, header_row, wanted_columns, _is_calculation_due(archive))
    parser = expat.ParserCreate()
    parser.StartElementHandler = scan.start
    parser.CharacterDataHandler = scan.text
    parser.EndElementHandler = scan.end
    with archive.open(path) as file:
        parser.ParseFile(file)
    return scan


def _is_calculation_due(archive: zipfile.ZipFile) -> bool:
    """openpyxl cannot say, since it takes a missing `fullCalcOnLoad` for true."""
    for relation in ElementTree.fromstring(archive.read("_rels/.rels")):
        if relation.attrib["Type"].endswith("/officeDocument"):
            workbook = ElementTree.fromstring(archive.read(relation.attrib["Target"].lstrip("/")))
            settings = workbook.find("{*}calcPr")
            return settings is not None and settings.get("fullCalcOnLoad") in _TRUE
    return False
