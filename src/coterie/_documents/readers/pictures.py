"""Reading pictures, with Pillow."""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from coterie._documents.limits import MAX_PIXELS
from coterie._documents.readers import Facts, Picture, Text, Unreadable, check_page_count

Image.MAX_IMAGE_PIXELS = None  # `_pages` applies our own limit.

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP")
# Every API takes these. MPO is a JPEG to which a camera has added further views.
_SENT_AS_THEY_ARE = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "MPO": "image/jpeg",
    "WEBP": "image/webp",
    "GIF": "image/gif",
}
_UPRIGHT = 1
_JPEG_QUALITY = 88


def inspect(data: bytes) -> Facts:
    return Facts(pages=sum(1 for _ in _pages(data)))


def read_text(data: bytes) -> Text:
    return Text([])


def read_pictures(data: bytes) -> list[Picture]:
    pictures = []
    for number, image in enumerate(_pages(data), start=1):
        media_type = _SENT_AS_THEY_ARE.get(image.format or "")
        is_upright = image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT) == _UPRIGHT
        if media_type and is_upright and image.mode != "CMYK":
            pictures.append(Picture(None, media_type, *image.size))
        else:
            is_photo = image.format in ("JPEG", "MPO", "WEBP")
            pictures.append(encode(ImageOps.exif_transpose(image), number, is_photo=is_photo))
    return pictures


def encode(image: Image.Image, page: int, *, is_photo: bool) -> Picture:
    """Return a picture as JPEG if it is a photo, and otherwise as PNG."""
    if image.mode.startswith("I;16"):  # Converting would clip it to white, and not scale it.
        image = image.convert("I").point(lambda level: level / 256).convert("L")
    if image.mode not in ("1", "L", "RGB"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    written = BytesIO()
    if is_photo and image.mode != "RGBA":
        image.save(written, "JPEG", quality=_JPEG_QUALITY)
        return Picture(written.getvalue(), "image/jpeg", *image.size, page)
    image.save(written, "PNG")
    return Picture(written.getvalue(), "image/png", *image.size, page)


def _pages(data: bytes) -> Iterator[Image.Image]:
    """Yield a picture, or each page of a TIFF file, once it has been decoded to its end."""
    try:
        image = Image.open(BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise Unreadable("is damaged or cut short.") from None
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1 and image.format != "TIFF":
        raise Unreadable("is animated, and a model sees only still pictures. Save one frame of it.")
    check_page_count(count)
    for number in range(count):
        image.seek(number)
        if image.width * image.height > MAX_PIXELS:
            size = f"{image.width:,} by {image.height:,} pixels"
            raise Unreadable(f"has {size}, which is over the limit of {MAX_PIXELS:,} in all.")
        image.load()
        yield image
