"""Find PNG and TIFF files that are cut short.

Pillow leaves the missing rows black if the data ends tidily, or if the host set `LOAD_TRUNCATED_IMAGES`.
"""

import struct
import zlib

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from kgrrg_sdk.errors import UnreadableImageError
from kgrrg_sdk.imaging.jpeg import CUT_SHORT, decode_whole, read_frame
from kgrrg_sdk.imaging.limits import MAX_PIXELS

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_TIFF_RAW, _TIFF_JPEG = 1, 7


def check_png(content: bytes, image: Image.Image) -> None:
    """Refuse `content`, loaded as `image`, if it inflates to fewer rows than it declares."""
    # Two rows, since interlacing sends every other one last.
    last_rows = np.asarray(image.crop((0, image.height - 2, image.width, image.height))).reshape(2, -1)
    if last_rows.any(axis=1).all():
        return
    bits = content[24] * _PNG_CHANNELS[content[25]]
    missing = image.height * (1 + (image.width * bits + 7) // 8)
    inflater, offset = zlib.decompressobj(), 8
    while missing > 0 and offset + 8 < len(content):
        length, kind = struct.unpack_from(">I4s", content, offset)
        if kind == b"IDAT":
            missing -= len(inflater.decompress(content[offset + 8 : offset + 8 + length], missing))
        offset += 12 + length
    if missing > 0:
        raise UnreadableImageError(CUT_SHORT)


def check_tiff(content: bytes, image: Image.Image) -> None:
    """Refuse `content`, opened as `image`, if a strip or tile ends outside it or is a cut JPEG stream."""
    tags = image.getexif()
    offsets, counts = (
        np.atleast_1d(tags.get(strips, tags.get(tiles, ()))).tolist()
        for strips, tiles in ((Tag.StripOffsets, Tag.TileOffsets), (Tag.StripByteCounts, Tag.TileByteCounts))
    )
    pieces = [slice(offset, offset + count) for offset, count in zip(offsets, counts, strict=False)]
    compression = tags.get(Tag.Compression, _TIFF_RAW)
    # Some writers overstate an uncompressed strip.
    raw_bytes = image.width * image.height * int(np.sum(tags.get(Tag.BitsPerSample, 1))) // 8
    has_room = compression == _TIFF_RAW and len(content) >= min(offsets, default=0) + raw_bytes
    if not has_room and any(piece.stop > len(content) for piece in pieces):
        raise UnreadableImageError("the picture is cut short")
    if compression == _TIFF_JPEG:
        import imagecodecs

        tables, decoded = tags.get(Tag.JPEGTables, b"\xff\xd8\xff\xd9"), 0
        for piece in pieces:
            stream = tables[:-2] + content[piece][2:]
            rows, columns, _ = read_frame(stream).shape
            decoded += rows * columns
            if decoded > 2 * MAX_PIXELS:
                raise UnreadableImageError("the picture's strips are larger than the picture")
            decode_whole(stream, imagecodecs.jpeg8_decode)
