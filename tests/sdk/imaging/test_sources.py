"""An image in memory reads as its file does, and the caller's object is left as it was."""

import gzip
import io
import tempfile

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from dicom_files import dicom_bytes, lookup_table, twelve_bit
from kgrrg_sdk import ImageTooLargeError, InputError, UnreadableImageError, UnsuitableImageError
from kgrrg_sdk.imaging import limits
from kgrrg_sdk.imaging.reading import peek, read_radiograph
from kgrrg_sdk.imaging.sources import detached


class Trickle:
    """A stream that cannot seek, and gives less than it is asked for."""

    def __init__(self, content):
        self._file = io.BytesIO(content)

    def read(self, size):
        return self._file.read(min(size, 1000))


class Endless:
    def read(self, size):
        return bytes(size)


def fingerprint(source):
    return read_radiograph(source).fingerprint


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def grey(values):
    return Image.fromarray((values >> 4).astype(np.uint8))


@pytest.fixture
def values(chest):
    return twelve_bit(chest)[:, 9:]


@pytest.mark.parametrize("kind", ["buffer", "file", "raw file", "spooled", "gzip"])
def test_a_seekable_file_is_read_from_its_start_and_left_where_it_was(values, tmp_path, kind):
    content = dicom_bytes(values)
    (path := tmp_path / "film").write_bytes(content)
    openers = {
        "buffer": lambda: io.BytesIO(content),
        "file": lambda: path.open("rb"),
        "raw file": lambda: path.open("rb", buffering=0),
        "spooled": tempfile.SpooledTemporaryFile,
        "gzip": lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(content, 1))),
    }
    with openers[kind]() as file:
        if kind == "spooled":
            file.write(content)
        file.seek(77)
        assert fingerprint(file) == fingerprint(content)
        assert peek(file).PatientID == "ID-4711"
        assert detached(file) == content
        assert file.tell() == 77


def test_a_stream_is_read_once(values):
    stream = Trickle(content := dicom_bytes(values))
    assert fingerprint(stream) == fingerprint(content)
    with pytest.raises(InputError, match="read before"):
        read_radiograph(stream)


@pytest.mark.parametrize("read", [read_radiograph, detached])
def test_an_unusable_file_object_is_refused_with_its_cause(values, tmp_path, read):
    (path := tmp_path / "film.png").write_bytes(saved(grey(values), "PNG"))
    with path.open() as text, pytest.raises(UnreadableImageError, match="text mode"):
        read(text)
    with pytest.raises(UnreadableImageError, match="is closed"):
        read(text)
    with Image.open(path) as unloaded:
        pass
    (closed := grey(values)).close()
    for image in (unloaded, closed):
        with pytest.raises(UnreadableImageError, match="closed"):
            read(image)
    with path.open("wb") as output:
        with pytest.raises(UnreadableImageError, match="cannot read"):
            read(output)
        output.truncate(limits.MAX_FILE_BYTES + 1)
    with path.open("rb") as large:
        for source in (large, Endless(), np.broadcast_to(0.0, (90_000, 90_000, 3))):
            with pytest.raises(ImageTooLargeError, match="limit"):
                read(source)


PICTURES = {
    "16-bit": lambda v: saved(Image.fromarray(v), "PNG"),
    "palette": lambda v: saved(grey(v).convert("P"), "PNG", transparency=100),
    "alpha": lambda v: saved(Image.merge("LA", [grey(v), grey(v[::-1])]), "PNG"),
    "RGB": lambda v: saved(grey(v).convert("RGB"), "JPEG"),
    "white is zero": lambda v: bytes(imagecodecs.tiff_encode(v, photometric="miniswhite")),
} | {
    f"turned {format}": lambda v, format=format: saved(grey(v), format, exif=turned())
    for format in ("PNG", "JPEG", "TIFF")
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("kind", PICTURES)
def test_a_pil_image_reads_as_its_file(values, kind, loaded):
    content = PICTURES[kind](values)
    with Image.open(io.BytesIO(content)) as image:
        if loaded:
            image.load()
        assert fingerprint(image) == fingerprint(image) == fingerprint(content)
        assert peek(image) is None
        kept = detached(image)
        assert image.tobytes() == Image.open(io.BytesIO(content)).tobytes()
    image.close()
    assert fingerprint(kept) == fingerprint(content)


def test_a_pil_image_of_16_bit_colour_keeps_its_depth(values):
    content = bytes(imagecodecs.png_encode(np.dstack([values] * 3)))
    assert fingerprint(Image.open(io.BytesIO(content))) == fingerprint(values)


def test_a_pil_image_of_another_format_is_read(values):
    assert fingerprint(Image.open(io.BytesIO(saved(grey(values), "BMP")))) == fingerprint(grey(values))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_array_with_grey_channels_reads_as_one_without(values, channels):
    array = np.dstack([values, values, values, np.ones_like(values)][:channels])
    assert fingerprint(array) == fingerprint(values)
    assert read_radiograph(array).shape == values.shape


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray, lambda rgb: rgb / 255])
def test_colour_in_memory_is_refused(values, convert):
    red = np.asarray(grey(values))
    with pytest.raises(UnsuitableImageError, match="colour"):
        read_radiograph(convert(np.dstack([red, red // 3, 255 - red])))


def test_a_detached_source_survives_the_reuse_of_its_object(values):
    buffer, array, image = bytearray(dicom_bytes(values)), values.copy(), grey(values)
    sources = [buffer, memoryview(buffer), array, image]
    before, kept = [fingerprint(source) for source in sources], [detached(source) for source in sources]
    buffer[-9000:], array[:50] = bytes(9000), 0
    image.paste(0, (0, 0, 99, 99))
    assert [fingerprint(source) for source in kept] == before


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.JPEGLSLossless])
def test_a_detached_data_set_needs_neither_its_original_nor_its_file(values, syntax):
    tags = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "山田^太郎"}
    content = dicom_bytes(values, syntax, VOILUTSequence=lookup_table(np.arange(4096) // 2, 0, 12), **tags)
    with io.BytesIO(content) as file:
        kept = detached(dataset := pydicom.dcmread(file, defer_size=1000))
    dataset.PatientID, dataset.VOILUTSequence[0].LUTData = "other", bytes(8192)
    dataset.file_meta.TransferSyntaxUID = uid.RLELossless
    assert fingerprint(kept) == fingerprint(content)
    assert kept.PatientName == "山田^太郎"


def test_paths_bytes_and_unknown_types_stay_as_they_are(tmp_path):
    for source in (tmp_path, "film.dcm", b"bytes", 7):
        assert detached(source) is source
