"""Making real pictures and documents for tests and benchmarks."""

import base64
import hashlib
import random
import textwrap
import zlib
from io import BytesIO
from pathlib import Path

import docx
import pptx
from PIL import Image, ImageDraw

from coterie import Attachment

# The standard pads every password of a PDF with these bytes.
PASSWORD_PADDING = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")


def picture(size=(60, 40), format="PNG", colour="teal", **options):
    written = BytesIO()
    Image.new("RGB", size, colour).save(written, format, **options)
    return written.getvalue()


def noise(side):
    """Return a PNG that does not compress."""
    written = BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(1).randbytes(3 * side * side)).save(
        written, "PNG", compress_level=0
    )
    return written.getvalue()


def scan(*texts):
    """Return a PDF whose pages are only pictures of these texts."""
    pages = [Image.new("RGB", (600, 800), "white") for _ in texts]
    for page, text in zip(pages, texts, strict=True):
        ImageDraw.Draw(page).text((50, 50), text, fill="black", font_size=24)
    written = BytesIO()
    pages[0].save(written, "PDF", save_all=True, append_images=pages[1:])
    return written.getvalue()


def pdf(*pages, padding=0, password=None, streams=None):
    """Return a PDF with a page for each text, or for each of `streams`, which are compressed already."""
    streams = streams or [zlib.compress(_page_commands(text)) for text in pages]
    key, encryption = _encryption(password) if password is not None else (None, b"")
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(streams)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(streams)}/Kids[{kids}]>>".encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for stream in streams:
        number = len(objects) + 2
        resources = "/Resources<</Font<</F 3 0 R>>>>"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{resources}/Contents {number} 0 R>>".encode()
        )
        if key:
            stream = _rc4(hashlib.md5(key + number.to_bytes(3, "little") + b"\0\0").digest()[:10], stream)
        objects.append(b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(stream), stream))
    objects.append(b"<</Length %d>>stream\n%s\nendstream" % (padding, random.Random(1).randbytes(padding)))

    written = bytearray(b"%PDF-1.4\n")
    offsets = []
    for number, content in enumerate(objects, start=1):
        offsets.append(len(written))
        written += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    table_offset = len(written)
    written += b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    written += b"".join(b"%010d 00000 n \n" % offset for offset in offsets)
    written += b"trailer<</Size %d/Root 1 0 R%s>>\n" % (len(objects) + 1, encryption)
    return bytes(written + b"startxref\n%d\n%%%%EOF\n" % table_offset)


def _page_commands(text):
    lines = [line for paragraph in text.split("\n") for line in textwrap.wrap(paragraph, 100) or [""]]
    shown = b"".join(b"<%s>'\n" % line.encode("cp1252", "replace").hex().encode() for line in lines)
    return b"BT /F 10 Tf 12 TL 50 750 Td\n" + shown + b"ET"


def _encryption(password):
    """Return the key and the trailer's entries for the standard's oldest cipher."""
    owner = bytes(32)
    rights = (-4).to_bytes(4, "little", signed=True)
    key = hashlib.md5((password.encode() + PASSWORD_PADDING)[:32] + owner + rights + b"id").digest()[:5]
    user = _rc4(key, PASSWORD_PADDING)
    entries = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{owner.hex()}>/U<{user.hex()}>>>/ID[(id)(id)]"
    return key, entries.encode()


def _rc4(key, data):
    state = list(range(256))
    j = 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    i = j = 0
    result = bytearray()
    for byte in data:
        i = (i + 1) % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        result.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(result)


def word(*paragraphs, edit=None):
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    return _saved(document, edit)


def slides(*titles, edit=None):
    deck = pptx.Presentation()
    for title in titles:
        deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = title
    return _saved(deck, edit)


def _saved(document, edit):
    if edit:
        edit(document)
    written = BytesIO()
    document.save(written)
    return written.getvalue()


def saved(path, content):
    """Write bytes or text to a file, and return its path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def photo(name="photo.png", colour="teal"):
    return Attachment(picture(colour=colour), name=name)


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def shown(request):
    """Return the attachments that a scripted model was sent, in order."""
    found = []
    for message in request.messages:
        found += [each for result in message.results for each in result.attachments]
        found += message.attachments
    return found
