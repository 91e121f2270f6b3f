"""Parse a DICOM file within the limits, with or without its preamble and file meta."""

import io
import zlib
from collections.abc import Callable
from typing import BinaryIO, cast

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from kgrrg_sdk.errors import ImageTooLargeError
from kgrrg_sdk.imaging.limits import MAX_INFLATED_BYTES

_MOST_READS = 200_000  # a few for each element; a radiograph has hundreds of elements
_MOST_DIRECTORY_READS = 20_000_000
_DIRECTORY_CLASS = "1.2.840.10008.1.3.10"
_PIXEL_DATA = 0x7FE00010
_CHUNK = 1 << 16
_HUGE = 1 << 22  # from here NumPy asks for huge pages


class _BoundedFile:
    """A file that a lying length cannot make allocate more than it holds, nor parse for ever."""

    def __init__(self, file: BinaryIO) -> None:
        self.reads_left = _MOST_READS
        self.seek, self.tell = file.seek, file.tell
        self._file, self.has_pixels = cast(io.BufferedIOBase, file), False
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def read(self, size: int = -1) -> bytes | memoryview:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise ImageTooLargeError("the DICOM header has far more elements than a radiograph's")
        if (size := min(size, self._size)) < _HUGE or not self.has_pixels:
            return self._file.read(size)
        # Faulting in small pages for a whole image takes longer than reading it.
        buffer = np.empty(size, np.uint8).data
        return buffer[: self._file.readinto(buffer)]


def looks_like_dicom(start: bytes) -> bool:
    """Whether a file's first 132 bytes hold the DICM mark, or open with an element of group 2 or 8."""
    return b"DICM" in (start[128:132], start[:4]) or start[:2] in (b"\x02\0", b"\x08\0", b"\0\x08")


def parse_dicom(file: BinaryIO, pixels: bool) -> Dataset:
    """The data set, with a transfer syntax. Without `pixels`, reading stops before them."""
    file.seek(0)
    if file.read(4) == b"DICM" and file.read(128)[-4:] != b"DICM":
        file.seek(0)
        file = io.BytesIO(bytes(128) + file.read())
    bounded = _BoundedFile(file)
    stream = cast(BinaryIO, bounded)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    if meta.get("MediaStorageSOPClassUID") == _DIRECTORY_CLASS:
        bounded.reads_left = _MOST_DIRECTORY_READS
    stop = _after_pixels() if pixels else _at_pixels
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        # pydicom would inflate without a limit.
        inflated = cast(BinaryIO, _BoundedFile(_inflate(file)))
        dataset = read_dataset(inflated, False, True, stop_when=stop)
        dataset.file_meta = FileMetaDataset(meta)
        return dataset
    stream.seek(0)
    bounded.has_pixels = pixels
    dataset = read_partial(stream, stop, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = native_syntax(dataset)
    return dataset


def native_syntax(dataset: Dataset) -> UID:
    """The transfer syntax of a data set that does not state one."""
    implicit, little_endian = dataset.original_encoding
    if little_endian is False:
        return ExplicitVRBigEndian
    return ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian


def _at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
    return tag.group == 0x7FE0


def _after_pixels() -> Callable[[BaseTag, str | None, int], bool]:
    """A stop for what follows the pixel data, which may be padding that is no element."""
    seen = False

    def stop(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal seen
        was_seen, seen = seen, seen or tag == _PIXEL_DATA
        return was_seen

    return stop


def _inflate(file: BinaryIO) -> BinaryIO:
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    while not inflater.eof and (chunk := inflater.unconsumed_tail or file.read(_CHUNK)):
        inflated.write(inflater.decompress(chunk, 16 * _CHUNK))
        if inflated.tell() > MAX_INFLATED_BYTES:
            raise ImageTooLargeError(
                f"the file inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes"
            )
    inflated.write(inflater.flush())
    return inflated
