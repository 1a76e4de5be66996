"""Reading PDFs, with PDFium. It must never run in two threads at once, and a reading process has only one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pypdfium2 as pdfium
from pypdfium2 import raw

from coterie._documents.readers import Facts, Picture, Text, Unreadable, check_page_count, within_text_limit

# A page is drawn with its longer side at this many pixels, which no vendor shrinks much.
_PAGE_PIXELS = 1568
# A whole file has its end marker within this many bytes of its end.
_TAIL_BYTES = 4096
_NOT_ENCRYPTED = -1
# A page is a scan if pictures cover this share of it, and it has no more text than a stamp or a number.
_SCANNED_SHARE = 0.5
_STAMP_CHARACTERS = 40
# PDFium marks a hyphen that ends a line with one of these, and drops the line break.
_CLEANED = str.maketrans({"\x02": "\u00ad", "\ufffe": "\u00ad", "\r": None, "\0": None})


def inspect(data: bytes) -> Facts:
    with _opened(data) as document:
        for number in range(len(document)):
            document.get_page_size(number)  # This fails for a page that is missing.
        is_protected = raw.FPDF_GetSecurityHandlerRevision(document) != _NOT_ENCRYPTED
        return Facts(len(document), is_protected)


def read_text(data: bytes) -> Text:
    scans = []

    def texts(document: pdfium.PdfDocument) -> Iterator[str]:
        for number, page in _pages(document):
            with closing(page.get_textpage()) as characters:
                text = characters.get_text_range().translate(_CLEANED)
            if len(text.strip()) <= _STAMP_CHARACTERS and _is_covered_by_pictures(page):
                scans.append(number)
            yield text

    with _opened(data) as document:
        pages = within_text_limit(texts(document))
    return Text(pages, is_paged=True, scans=tuple(scans))


def read_pictures(data: bytes) -> list[Picture]:
    from coterie._documents.readers.pictures import encode

    pictures = []
    with _opened(data) as document:
        for number, page in _pages(document):
            with closing(page.render(scale=_PAGE_PIXELS / max(page.get_size()))) as bitmap:
                pictures.append(encode(bitmap.to_pil(), number, is_photo=True))
    return pictures


@contextmanager
def _opened(data: bytes) -> Iterator[pdfium.PdfDocument]:
    # PDFium would mend some cut files, and read them with pages or parts missing.
    if b"%%EOF" not in data.rstrip(b"\0 \r\n")[-_TAIL_BYTES:]:
        raise Unreadable("is cut short: its end is missing.")
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is encrypted. Save a copy that has no password.") from None
        raise
    with closing(document):
        check_page_count(len(document))
        document.init_forms()
        yield document


def _pages(document: pdfium.PdfDocument) -> Iterator[tuple[int, pdfium.PdfPage]]:
    """Yield each page with its number. What has been typed into a form is made a part of its page."""
    for index in range(len(document)):
        if document.get_formtype() != raw.FORMTYPE_NONE:
            with closing(document[index]) as page:
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        with closing(document[index]) as page:
            yield index + 1, page


def _is_covered_by_pictures(page: pdfium.PdfPage) -> bool:
    covered = 0.0
    # A picture may lie within a form object, and its bounds are then not in the page's units.
    for shape in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_FORM], max_depth=1):
        is_picture = shape.type == raw.FPDF_PAGEOBJ_IMAGE
        if is_picture or any(page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE], form=shape)):
            left, bottom, right, top = shape.get_bounds()
            covered += (right - left) * (top - bottom)
    width, height = page.get_size()
    return bool(covered >= _SCANNED_SHARE * width * height)
