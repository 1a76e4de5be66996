"""Reading PowerPoint files, with python-pptx."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pptx
from pptx.opc.constants import RELATIONSHIP_TYPE
from pptx.shapes.group import GroupShape

from coterie._documents.readers import Facts, Picture, Text, check_page_count, within_text_limit
from coterie._documents.readers.office import checked_archive, embedded_pictures, table_row


def inspect(data: bytes) -> Facts:
    return Facts(pages=len(_slides(data)))


def read_text(data: bytes) -> Text:
    return Text(within_text_limit(map(_slide_text, _slides(data))), is_paged=True)


def read_pictures(data: bytes) -> list[Picture]:
    files = []
    for number, slide in enumerate(_slides(data), start=1):
        for link in slide.part.rels.values():
            if link.reltype == RELATIONSHIP_TYPE.IMAGE and not link.is_external:
                files.append((number, link.target_part.blob))
    return embedded_pictures(files)


def _slides(data: bytes) -> Any:
    slides = pptx.Presentation(checked_archive(data)).slides
    check_page_count(len(slides))
    return slides


def _slide_text(slide: Any) -> str:
    texts = list(_shape_texts(slide.shapes))
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        texts.append(f"Notes: {notes.text}")
    # A line break within a paragraph comes as a vertical tab.
    return "\n\n".join(text for text in texts if text.strip()).replace("\v", "\n")


def _shape_texts(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield "\n".join(table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield "\n".join(_chart_rows(shape.chart))


def _chart_rows(chart: Any) -> Iterator[str]:
    if chart.has_title and chart.chart_title.has_text_frame:
        yield chart.chart_title.text_frame.text
    try:
        for plot in chart.plots:
            yield table_row(["", *plot.categories])
            for series in plot.series:
                yield table_row(
                    [series.name, *("" if value is None else f"{value:.15g}" for value in series.values)]
                )
    except (ValueError, NotImplementedError):  # python-pptx does not know every type of chart.
        yield "[A chart that cannot be read.]"
