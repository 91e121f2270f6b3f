"""JPEG streams, decoded only if they are whole.

libjpeg paints what a cut stream lacks in mid-grey, and its Python bindings drop the warning.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgrrg_sdk.errors import UnreadableImageError

CUT_SHORT = "the compressed pixel data is cut short"

_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE, _LOSSLESS, _FIRST_ARITHMETIC = 0xC2, 0xC3, 0xC9
_HUFFMAN_TABLE, _START_OF_SCAN, _END_OF_IMAGE = 0xC4, 0xDA, 0xD9
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # neither a stuffed byte nor a restart
_MOST_SEGMENTS = 10_000
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_NOISE = bytes(range(37, 255, 7)) * 8


class Frame(NamedTuple):
    """A JPEG or JPEG-LS stream's frame header."""

    marker: int
    offset: int
    bits: int
    shape: tuple[int, int, int]
    unit_rows: int  # how many rows are coded together

    @property
    def is_lossless(self) -> bool:
        """Whether samples are predicted, not transformed."""
        return self.marker == _LOSSLESS


def read_frame(stream: bytes) -> Frame:
    """The first frame header in `stream`."""
    marker, offset = next(segment for segment in _segments(stream) if segment[0] in _START_OF_FRAME)
    bits, rows, columns, components = struct.unpack_from(">BHHB", stream, offset + 4)
    sampling = max(stream[offset + 11 + 3 * component] % 16 for component in range(components))
    return Frame(
        marker, offset, bits, (rows, columns, components), sampling * (1 if marker == _LOSSLESS else 8)
    )


def decode_whole(stream: bytes, decode: Callable[[bytes], NDArray[Any]]) -> NDArray[Any]:
    """`decode(stream)`, unless the stream is cut short. Most streams are decoded only once."""
    frame, segments = read_frame(stream), list(_segments(stream))
    scans, (last, end) = [offset for marker, offset in segments if marker == _START_OF_SCAN], segments[-1]
    if last != _END_OF_IMAGE or not _has_every_scan(stream, frame, scans):
        raise UnreadableImageError(CUT_SHORT)
    if frame.marker >= _FIRST_ARITHMETIC:  # Such a scan may rightly end early.
        return decode(stream)
    if len(scans) == 1:
        # Ask for one unit of rows too many. It starts in mid-grey if the data ran out before it.
        rows, place = frame.shape[0], frame.offset + 5
        taller = rows + -rows % frame.unit_rows + frame.unit_rows
        values = decode(b"".join((stream[:place], taller.to_bytes(2), memoryview(stream)[place + 2 :])))
        if np.abs(values[-1, :8].astype(int) - 2 ** (frame.bits - 1)).max() > 1:
            return values[:rows]
    # A whole scan reads nothing past its end, so what follows it cannot change the picture.
    restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(stream, scans[-1], end)) % 8])
    values = decode(stream)
    if not np.array_equal(
        values, decode(stream[:end].rstrip(b"\xff") + _NOISE + restart + _NOISE + stream[end:])
    ):
        raise UnreadableImageError(CUT_SHORT)
    return values


def with_chroma_table(stream: bytes, frame: Frame) -> bytes:
    """A lossless colour stream, mended if libjpeg-turbo coded its chroma with table 1 and named table 0."""
    segments = list(_segments(stream))
    scan = next(offset for marker, offset in segments if marker == _START_OF_SCAN)
    has_table = any(marker == _HUFFMAN_TABLE and stream[offset + 4] == 1 for marker, offset in segments)
    # A lossless frame has no quantisation tables, and that writer's still numbers them.
    is_numbered = stream[frame.offset + 12 : frame.offset + 19 : 3] == b"\0\1\1"
    if not (has_table and is_numbered and stream[scan + 4 : scan + 11 : 2] == b"\3\0\0\0"):
        return stream
    return stream[: scan + 8] + bytes([0x10, stream[scan + 9], 0x10]) + stream[scan + 11 :]


def _segments(stream: bytes) -> Iterator[tuple[int, int]]:
    offset = 2
    for _ in range(_MOST_SEGMENTS):
        if not (match := _MARKER.search(stream, offset)):
            return
        yield match[0][1], match.start()
        if match[0][1] == _END_OF_IMAGE:
            return
        offset = match.end() + int.from_bytes(stream[match.end() : match.end() + 2])


def _has_every_scan(stream: bytes, frame: Frame, scans: list[int]) -> bool:
    """Whether each coefficient of each component is sent down to its last bit."""
    finished = set()
    for offset in scans:
        after = offset + 5 + 2 * stream[offset + 4]
        first, last, approximation = (
            stream[after : after + 3] if frame.marker % 8 == _PROGRESSIVE % 8 else (0, 63, 0)
        )
        if approximation % 16 == 0:
            finished |= {(name, k) for name in stream[offset + 5 : after : 2] for k in range(first, last + 1)}
    # Some writers give every component the same name.
    names = stream[frame.offset + 10 : frame.offset + 10 + 3 * frame.shape[2] : 3]
    return len(finished) >= 64 * len(set(names))
