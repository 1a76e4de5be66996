"""Making an `Attachment`: what is read from a file, and which files are refused."""

import os
import pickle
import signal
import struct
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from docx.oxml import parse_xml
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from coterie import Attachment, ConfigError
from coterie._documents import reading
from tests.support.documents import pdf, picture, saved, scan, slides, word

WORD_NAMESPACE = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("a.PNG", picture(), "image/png"),
        ("a.jpeg", picture(format="JPEG"), "image/jpeg"),
        ("a.webp", picture(format="WEBP"), "image/webp"),
        ("a.gif", picture(format="GIF"), "image/gif"),
        ("a.tif", picture(format="TIFF"), "image/tiff"),
        ("a.bmp", picture(format="BMP"), "image/bmp"),
        ("no suffix", pdf("Tides."), "application/pdf"),
        ("with a mark.pdf", b"\xef\xbb\xbf" + pdf("Tides."), "application/pdf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_and_its_bytes_give_the_same_attachment(name, data, media_type):
    attachment = Attachment(saved(name, data))
    assert (attachment.name, attachment.media_type, attachment.data) == (name, media_type, data)
    assert attachment == Attachment(data, name=name, media_type=media_type)
    assert pickle.loads(pickle.dumps(attachment)) == attachment


def test_a_pdfs_text_has_its_pages_and_plain_line_ends():
    assert Attachment(pdf("High\ntide.", "Low tide.")).text == "[Page 1]\nHigh\ntide.\n\n[Page 2]\nLow tide."


def test_a_word_files_text_has_its_tables_headers_and_tracked_changes_as_accepted():
    def edit(document):
        cells = document.add_table(1, 2).rows[0].cells
        cells[0].text, cells[1].text = "Rent", "900"
        changed = document.add_paragraph("Notice is ")._p
        changed.append(parse_xml(f"<w:del {WORD_NAMESPACE}><w:r><w:delText>30</w:delText></w:r></w:del>"))
        changed.append(parse_xml(f"<w:ins {WORD_NAMESPACE}><w:r><w:t>90 days.</w:t></w:r></w:ins>"))
        document.sections[0].header.paragraphs[0].text = "Acme Ltd"

    text = Attachment(word("Lease", edit=edit)).text
    assert text.split("\n\n") == ["Lease", "Rent | 900", "Notice is 90 days.", "Acme Ltd"]


def test_a_decks_text_has_its_groups_charts_and_notes():
    def edit(deck):
        slide = deck.slides[1]
        slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text_frame.text = "In a group"
        data = CategoryChartData()
        data.categories = ["Q1", "Q2"]
        data.add_series("Sales", (1200000, 1.5))
        slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, 0, 0, 9, 9, data)
        slide.notes_slide.notes_text_frame.text = "Speak slowly."

    assert Attachment(slides("One", "Two", edit=edit)).text == (
        "[Page 1]\nOne\n\n[Page 2]\nTwo\n\nIn a group\n\n | Q1 | Q2\nSales | 1200000 | 1.5\n\nNotes: Speak "
        "slowly."
    )


def huge_png():
    """Return a few bytes whose header claims 30,000 pixels on each side."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    return picture()[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture()[33:]


def zip_bomb():
    written = BytesIO(word("Small."))
    with (
        zipfile.ZipFile(written, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("big", "w") as big,
    ):
        for _ in range(257):
            big.write(bytes(2**20))
    return written.getvalue()


def animation():
    written = BytesIO()
    Image.new("RGB", (9, 9), "red").save(
        written, "GIF", save_all=True, append_images=[Image.new("RGB", (9, 9))]
    )
    return written.getvalue()


BAD_FILES = {
    "cut.pdf": (lambda: pdf("One.", "Two.")[:-300], "is cut short"),
    "cut scan.pdf": (lambda: scan("One.", "Two.")[:9000], "is cut short"),
    "cut.jpg": (lambda: picture((900, 900), "JPEG")[:5000], "is damaged or cut short"),
    "cut.png": (lambda: picture((900, 900))[:900], "is damaged or cut short"),
    "cut.docx": (lambda: word("One.")[:-900], "is damaged or cut short"),
    "locked.pdf": (lambda: pdf("One.", password="open"), "is encrypted"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "is encrypted"),
    "page.pdf": (lambda: b"<html>Not found</html>", "is labelled as a PDF, but is not one"),
    "picture.pdf": (picture, "is labelled as a PDF, but is a PNG picture"),
    "deck.docx": (lambda: slides("One"), "is labelled as a Word file, but is a PowerPoint file"),
    "empty.png": (bytes, "is empty"),
    "program.exe": (lambda: b"MZ\0\0", "is not a picture"),
    "moving.gif": (animation, "is animated"),
    "huge.png": (huge_png, "has 30,000 by 30,000 pixels, which is over the limit of 100,000,000"),
    "long.pdf": (lambda: pdf(*[""] * 10_001), "has 10,001 pages, which is over the limit of 10,000"),
    "bomb.docx": (zip_bomb, "unpacks to over the limit of 256 MiB"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name(name):
    make, problem = BAD_FILES[name]
    with pytest.raises(ConfigError) as raised:
        Attachment(saved(name, make()))
    assert str(raised.value).startswith(f"{name} {problem}")
    assert raised.value.code == "bad_attachment"


def test_other_mistakes_say_what_would_do():
    saved("invoice.pdf", pdf("One."))
    with pytest.raises(ConfigError, match=r"Did you mean 'invoice\.pdf'"):
        Attachment("invoce.pdf")
    with pytest.raises(ConfigError, match="no address"):
        Attachment("https://example.org/invoice.pdf")
    with pytest.raises(ConfigError, match="labelled as a JPEG picture, but is a PNG"):
        Attachment(picture(), media_type="image/jpeg")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_files_past_a_limit_are_refused_under_a_cap_on_memory():
    compressor = zlib.compressobj(1)
    stream = b"".join(compressor.compress(bytes(2**20)) for _ in range(600)) + compressor.flush()
    saved("bomb.pdf", pdf(streams=[stream]))
    saved("huge.png", huge_png())
    os.truncate(saved("big.pdf", pdf("One.")), 2**33)
    program = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20, 400 * 2**20))
from coterie import Attachment, ConfigError
for name in "big.pdf", "huge.png", "bomb.pdf":
    try:
        Attachment(name).text
    except ConfigError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert lines[0] == "big.pdf is over the limit of 50 MiB."
    assert lines[1].startswith("huge.png has 30,000 by 30,000 pixels")
    assert lines[2].startswith("bomb.pdf is damaged, or needs more memory")


def test_a_missing_extra_gets_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ConfigError, match=r'pip install "coterie\[documents\]"'):
        Attachment(pdf("No library has read this."))


def test_many_threads_can_read_pdfs_at_once():
    with ThreadPoolExecutor(8) as threads:
        texts = list(threads.map(lambda number: Attachment(pdf(f"Number {number}.")).text, range(40)))
    assert texts == [f"[Page 1]\nNumber {number}." for number in range(40)]


def test_a_reader_that_has_died_is_replaced():
    Attachment(pdf("Before."))
    for idle in reading._pool._idle:
        idle._process.send_signal(signal.SIGTERM)
        idle._process.wait()
    assert Attachment(pdf("After.")).text.endswith("After.")


def test_a_name_cannot_break_out_of_its_reference():
    attachment = Attachment(picture(), name='a]\n"[b\x1b.png')
    assert attachment.name == "a)_'(b_.png"
