"""Reading Word files, with python-docx."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from coterie._documents.readers import Facts, Picture, Text, within_text_limit
from coterie._documents.readers.office import checked_archive, embedded_pictures, table_row
from coterie._documents.readers.word_numbering import Numbering

_PARTS_BESIDE_THE_BODY = (
    RELATIONSHIP_TYPE.HEADER,
    RELATIONSHIP_TYPE.FOOTER,
    RELATIONSHIP_TYPE.FOOTNOTES,
    RELATIONSHIP_TYPE.ENDNOTES,
)
# These hold text that a tracked change has removed, settings, and the second copy of a text box.
_LEFT_OUT = (
    qn("w:del"),
    qn("w:moveFrom"),
    qn("w:pPr"),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
)
_CHARACTERS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
# An equation is written on one line. Its bare text would give 12 for a half.
_EQUATION_PARTS = {
    qn("m:num"): "({})/",
    qn("m:den"): "({})",
    qn("m:sup"): "^({})",
    qn("m:sub"): "_({})",
    qn("m:rad"): "root({})",
    qn("m:deg"): "{}, ",
    qn("m:d"): "({})",
}


def inspect(data: bytes) -> Facts:
    docx.Document(checked_archive(data))
    return Facts(pages=0)


def read_text(data: bytes) -> Text:
    """The XML is walked, since python-docx's own text lacks tracked insertions, fields and text boxes."""
    document = docx.Document(checked_archive(data))
    roots = [document.element.body]
    roots += [parse_xml(part.blob) for part in _related(document, *_PARTS_BESIDE_THE_BODY)]
    rules = next((part.element for part in _related(document, RELATIONSHIP_TYPE.NUMBERING)), None)
    numbering = Numbering(rules, document.styles.element)
    blocks = (block for root in roots for block in _blocks(root, numbering) if block.strip())
    return Text(["\n\n".join(within_text_limit(blocks))])


def read_pictures(data: bytes) -> list[Picture]:
    document = docx.Document(checked_archive(data))
    return embedded_pictures((0, part.blob) for part in _related(document, RELATIONSHIP_TYPE.IMAGE))


def _related(document: Any, *types: str) -> list[Any]:
    links = document.part.rels.values()
    return [link.target_part for link in links if link.reltype in types and not link.is_external]


def _blocks(element: Any, numbering: Numbering) -> Iterator[str]:
    """Yield the text of each paragraph and each table, in order."""
    for child in element:
        if child.tag == qn("w:p"):
            yield numbering.label(child) + _text_of(child)
        elif child.tag == qn("w:tbl"):
            rows = (_nearest(row, "w:tc") for row in _nearest(child, "w:tr"))
            yield "\n".join(table_row(" ".join(_blocks(cell, numbering)) for cell in cells) for cells in rows)
        elif child.tag not in _LEFT_OUT:
            yield from _blocks(child, numbering)


def _nearest(element: Any, tag: str) -> Iterator[Any]:
    """Yield the elements of a tag beneath one, and not those within them, as of a table in a table."""
    for child in element:
        if child.tag == qn(tag):
            yield child
        else:
            yield from _nearest(child, tag)


def _text_of(element: Any) -> str:
    pieces = []
    for child in element:
        if child.tag in (qn("w:t"), qn("m:t")):
            pieces.append(child.text or "")
        elif child.tag in _EQUATION_PARTS:
            inner = _text_of(child)
            pieces.append(inner and _EQUATION_PARTS[child.tag].format(inner))
        elif child.tag == qn("w:p"):  # It is in a text box.
            pieces.append(f"\n{_text_of(child)}\n")
        elif child.tag not in _LEFT_OUT:
            pieces.append(_CHARACTERS.get(child.tag) or _text_of(child))
    return "".join(pieces)
