"""JPEG 2000 at reduced resolution. The finest levels hold most of the bytes, and the model needs none."""

import io
import struct
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile  # imagecodecs cannot skip levels

from kgrrg_sdk.imaging.preprocess import WORKING_SIDE

_START = b"\xff\x4f\xff\x51"
_START_OF_TILE, _END = b"\xff\x90", b"\xff\xd9"
_MOST_SEGMENTS = 100_000


class Frame(NamedTuple):
    """From the stream's SIZ segment. The depth and sign are those of the first component."""

    shape: tuple[int, int, int]
    bits: int
    signed: bool


def read_frame(stream: bytes) -> Frame:
    """`stream` is a bare code stream, or one in a JP2 box."""
    right, bottom, left, top, components, depth = struct.unpack_from(
        ">4I16xHB", stream, stream.index(_START) + 8
    )
    return Frame((bottom - top, right - left, components), 1 + depth % 128, depth >= 128)


def has_every_tile(stream: bytes) -> bool:
    """Whether all tiles have all their parts. OpenJPEG refuses a part that is cut, but not a missing one."""
    offset = stream.index(_START) + 2
    right, bottom, _, _, width, height, left, top = struct.unpack_from(">8I", stream, offset + 6)
    found: Counter[int] = Counter()
    promised: dict[int, int] = {}
    for _ in range(_MOST_SEGMENTS):
        marker = stream[offset : offset + 2]
        if marker == _START_OF_TILE and offset + 12 <= len(stream):
            tile, length, _, parts = struct.unpack_from(">HIBB", stream, offset + 4)
            found[tile] += 1
            promised[tile] = max(parts, promised.get(tile, 0))
            # A length of zero runs to the end marker.
            offset = offset + length if length else max(stream.rfind(_END), offset + 1)
        elif found or len(marker) < 2:
            break
        else:
            offset += 2 + int.from_bytes(stream[offset + 2 : offset + 4])
    tiles = -((left - right) // width) * -((top - bottom) // height)
    has_end = stream.find(_END, offset - 2) >= 0
    return has_end and len(found) == tiles and all(found[tile] >= promised[tile] for tile in found)


def decode_reduced(stream: bytes) -> NDArray[Any] | None:
    """The stored values at no less than the working size. None if the stream must be decoded in full."""
    (*sides, components), bits, signed = read_frame(stream)
    levels = (min(sides) // WORKING_SIDE).bit_length() - 1
    # Pillow rounds each side to the nearest pixel and OpenJPEG rounds it up, and they must agree.
    while levels > 1 and any(0 < side % 2**levels < 2 ** (levels - 1) for side in sides):
        levels -= 1
    if levels < 1 or components > 1 or not 8 <= bits <= 16:
        return None
    try:
        image = Jpeg2KImageFile(io.BytesIO(stream[stream.index(_START) :]))
        image.reduce = levels
        values = np.asarray(image)
    except (OSError, SyntaxError):  # It has too few levels, or damage that the full decoder will name.
        return None
    # Pillow makes the values unsigned, and fills the word with them.
    values = values >> (8 * values.itemsize - bits)
    return (values.astype(np.int32) - 2 ** (bits - 1)).astype(np.int16) if signed else values
