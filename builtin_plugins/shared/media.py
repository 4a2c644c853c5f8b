"""Which images and documents a provider will take. One that it refuses would fail every later request too."""

import base64
import struct

from agenthost.hookspecs import Media, Text

MAX_IMAGE_BYTES = 5 << 20  # as base64
MAX_DOCUMENT_BYTES = 20 << 20
MAX_SIDE = 8000
PDF = "application/pdf"


def _jpeg_size(data: bytes) -> tuple[int, int]:
    at = 2
    while data[at] == 0xFF:
        marker = data[at + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            height, width = struct.unpack_from(">HH", data, at + 5)
            return width, height
        at += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    raise ValueError("no frame header")


def _webp_size(data: bytes) -> tuple[int, int]:
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _identify(data: bytes) -> tuple[str, tuple[int, ...]]:
    """The media type and the size in pixels, by content: servers mislabel images, and providers check."""
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png", struct.unpack_from(">II", data, 16)
    if data.startswith(b"\xff\xd8"):
        return "image/jpeg", _jpeg_size(data)
    if data.startswith(b"GIF8"):
        return "image/gif", struct.unpack_from("<HH", data, 6)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp", _webp_size(data)
    if data.startswith(b"%PDF-"):
        return PDF, ()
    raise ValueError("unknown format")


def left_out(media: Media, why: str) -> Text:
    return Text(f"[{' '.join(filter(None, (media.media_type, media.uri[:200])))} was left out: {why}.]")


def checked(data: bytes, uri: str = "") -> Media:
    """Raises `ValueError`, with the reason, if providers do not take it."""
    try:
        media_type, sides = _identify(data)
    except (ValueError, IndexError, struct.error):
        raise ValueError("the model takes only PNG, JPEG, GIF, WebP and PDF") from None
    encoded = base64.b64encode(data).decode()
    if len(encoded) > (limit := MAX_DOCUMENT_BYTES if media_type == PDF else MAX_IMAGE_BYTES):
        raise ValueError(f"it is over {limit >> 20} MiB as base64")
    if not all(0 < side <= MAX_SIDE for side in sides):
        raise ValueError(f"it is {sides[0]} by {sides[1]} pixels, and the limit is {MAX_SIDE} a side")
    return Media(media_type, encoded, uri)


def carried(media: Media) -> Text | Media:
    """The media in a form that providers take, or a note in its place."""
    try:
        return checked(base64.b64decode(media.data), media.uri)
    except ValueError as why:
        return left_out(media, str(why))
