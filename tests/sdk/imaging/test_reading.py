"""One picture, saved in every way, must read as that picture."""

import io
import logging
import warnings
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from dicom_files import CODECS, PACKAGED, dicom_bytes, encode, lookup_table, make_dataset, twelve_bit
from kgrrg_sdk import ImageTooLargeError, NotAnImageError, UnreadableImageError, UnsuitableImageError
from kgrrg_sdk.imaging import limits
from kgrrg_sdk.imaging.preprocess import prepare, shrink
from kgrrg_sdk.imaging.reading import read_image, read_radiograph


def picture(values, format, **options):
    buffer = io.BytesIO()
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(buffer, format, **options)
    return buffer.getvalue()


def eight(values):
    return (values >> 4).astype(np.uint8)


def rgb(values):
    return np.dstack([values] * 3)


def bare(values, implicit):
    """Neither preamble nor file meta."""
    dataset, buffer = make_dataset(values), io.BytesIO()
    del dataset.file_meta
    pydicom.dcmwrite(buffer, dataset, implicit_vr=implicit, little_endian=True)
    return buffer.getvalue()


def padded(values):
    dataset = make_dataset(np.pad(values, 40, constant_values=8191), BitsStored=13)
    dataset.add_new("PixelPaddingValue", "US", 8191)
    return encode(dataset)


def palette(values):
    dataset = make_dataset(255 - eight(values), PhotometricInterpretation="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(
            f"{colour}PaletteColorLookupTableData", "OW", np.arange(65280, -1, -256, "<u2").tobytes()
        )
    return encode(dataset)


def signed(values):
    return values.astype(np.int16) - 2048


RAMP = np.arange(4096)
MONO1 = {"PhotometricInterpretation": "MONOCHROME1"}
SYNTAXES = [*uid.UncompressedTransferSyntaxes, uid.RLELossless, *set(CODECS) - {uid.JPEGBaseline8Bit}]
FORMS = {syntax.keyword: lambda v, syntax=syntax: dicom_bytes(v, syntax) for syntax in sorted(SYNTAXES)} | {
    "8-bit JPEG": lambda v: dicom_bytes(eight(v), uid.JPEGBaseline8Bit),
    "8-bit RLE": lambda v: dicom_bytes(eight(v), uid.RLELossless),
    "8-bit stream under a 16-bit header": lambda v: dicom_bytes(
        eight(v), uid.JPEGBaseline8Bit, BitsAllocated=16
    ),
    "12-bit stream under 10 stored bits": lambda v: dicom_bytes(v, uid.JPEG2000Lossless, BitsStored=10),
    "32-bit": lambda v: dicom_bytes(v.astype(np.uint32) << 12),
    "signed": lambda v: dicom_bytes(signed(v)),
    "signed RLE": lambda v: dicom_bytes(signed(v), uid.RLELossless),
    "signed JPEG 2000": lambda v: dicom_bytes(signed(v), uid.JPEG2000Lossless),
    "signed JPEG-LS": lambda v: dicom_bytes(
        signed(v).view("u2") & 4095, uid.JPEGLSLossless, PixelRepresentation=1
    ),
    "junk in the high bits": lambda v: dicom_bytes(v | (np.arange(v.shape[1], dtype="u2") << 12)),
    "stored in the high bits": lambda v: dicom_bytes(v << 4, HighBit=15),
    "MONOCHROME1": lambda v: dicom_bytes(4095 - v, **MONO1),
    "MONOCHROME1 with INVERSE": lambda v: dicom_bytes(4095 - v, PresentationLUTShape="INVERSE", **MONO1),
    "negative slope": lambda v: dicom_bytes(4095 - v, RescaleSlope=-2, RescaleIntercept=100),
    "modality LUT": lambda v: dicom_bytes(4095 - v, ModalityLUTSequence=lookup_table(RAMP[::-1], 0, 16)),
    "window after rescale": lambda v: dicom_bytes(
        v, RescaleIntercept=-9000, WindowCenter=-6952, WindowWidth=4096
    ),
    "two windows": lambda v: dicom_bytes(v, WindowCenter=[2048, 100], WindowWidth=[4096, 10]),
    "sigmoid": lambda v: dicom_bytes(v, WindowCenter=2048, WindowWidth=4096, VOILUTFunction="SIGMOID"),
    "VOI LUT wins over a window": lambda v: dicom_bytes(
        4095 - v, VOILUTSequence=lookup_table(RAMP[::-1], 0, 12), WindowCenter=2048, WindowWidth=4096
    ),
    "VOI LUT that overstates its bits": lambda v: dicom_bytes(
        v, VOILUTSequence=lookup_table(RAMP // 4, 0, 16)
    ),
    "empty tags": lambda v: dicom_bytes(
        v, WindowCenter="", WindowWidth="", RescaleSlope="", NumberOfFrames=""
    ),
    "missing tags": lambda v: dicom_bytes(
        v,
        **dict.fromkeys(
            ["SamplesPerPixel", "PhotometricInterpretation", "BitsStored", "HighBit", "Modality"]
        ),
    ),
    "private SOP class": lambda v: dicom_bytes(v, SOPClassUID="1.2.392.200036.9125.1.1.2"),
    "grey as RGB": lambda v: dicom_bytes(rgb(eight(v)), SOPClassUID=uid.SecondaryCaptureImageStorage),
    "grey as RGB in RLE": lambda v: dicom_bytes(rgb(eight(v)), uid.RLELossless),
    "grey as YBR in JPEG": lambda v: dicom_bytes(
        rgb(eight(v)), uid.JPEGBaseline8Bit, PhotometricInterpretation="YBR_FULL_422"
    ),
    "grey palette": palette,
    "no preamble": lambda v: dicom_bytes(v)[132:],
    "DICM without a preamble": lambda v: dicom_bytes(v)[128:],
    "TIFF preamble": lambda v: b"II*\0" + dicom_bytes(v)[4:],
    "no file meta, implicit": lambda v: bare(v, True),
    "no file meta, explicit": lambda v: bare(v, False),
    "Dataset": make_dataset,
    "array in another range": lambda v: v * 1e-12 + 5,
    "8-bit PNG": lambda v: picture(eight(v), "PNG"),
    "16-bit PNG": lambda v: picture(v, "PNG"),
    "16-bit RGB PNG": lambda v: bytes(imagecodecs.png_encode(rgb(v))),
    "PNG with alpha": lambda v: picture(Image.fromarray(eight(v)).convert("LA"), "PNG"),
    "RGBA PNG": lambda v: picture(Image.fromarray(eight(v)).convert("RGBA"), "PNG"),
    "palette PNG": lambda v: picture(Image.fromarray(eight(v)).convert("P"), "PNG"),
    "RGB JPEG": lambda v: picture(rgb(eight(v)), "JPEG", quality=95),
    "16-bit TIFF": lambda v: picture(v, "TIFF", compression="tiff_lzw"),
    "big-endian TIFF": lambda v: picture(v.astype(">u2"), "TIFF"),
    "float TIFF": lambda v: picture(v.astype(np.float32), "TIFF"),
    "8-bit white-is-zero TIFF": lambda v: bytes(
        imagecodecs.tiff_encode(255 - eight(v), photometric="miniswhite")
    ),
    "16-bit white-is-zero TIFF": lambda v: bytes(imagecodecs.tiff_encode(4095 - v, photometric="miniswhite")),
}


def difference(one, other):
    return np.abs(prepare(one, 192).pixels - prepare(other, 192).pixels).mean()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_picture_and_findings(chest, reporter, form):
    source = FORMS[form](twelve_bit(chest))
    radiograph = read_radiograph(source)
    assert radiograph.warnings == ()
    assert difference(radiograph.pixels, chest) < 0.01
    probabilities = [[f.probability for f in reporter.generate(image).findings] for image in (source, chest)]
    np.testing.assert_allclose(*probabilities, atol=0.05)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(chest, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    values = eight(twelve_bit(chest))
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(picture(values, "PNG", exif=exif))))
    assert (
        difference(read_image(picture(values, format, exif=exif, quality=98)), np.asarray(shown, "f4")) < 0.01
    )


@pytest.mark.parametrize("shade", [0, 0.4, 1])
def test_borders_are_cropped(chest, shade):
    framed = np.pad(chest, ((30, 200), (150, 90)), constant_values=shade)
    framed[5:15, 5:25] = 1 - shade  # a label
    assert difference(framed, chest) < 0.01


def test_padding_is_shown_black(chest):
    pixels = read_image(padded(twelve_bit(chest)))
    assert pixels[0, 0] == 0
    assert difference(pixels, chest) < 0.01


def test_equalisation_undoes_a_tone_curve(chest):
    assert difference(chest**1.5, chest) < 0.02


@pytest.mark.parametrize(
    ("tags", "warning"),
    [
        ({"WindowCenter": 30000, "WindowWidth": 100}, "the window hides much"),
        ({"VOILUTSequence": lookup_table(RAMP, 20000, 16)}, "the VOI LUT hides much"),
        ({"VOILUTSequence": [pydicom.Dataset()]}, "the VOI LUT is damaged"),
        ({"PresentationLUTShape": "INVERSE"}, "contradicts MONOCHROME2"),
    ],
)
def test_a_wrong_display_tag_is_set_aside_with_a_warning(chest, tags, warning):
    radiograph = read_radiograph(dicom_bytes(twelve_bit(chest), **tags))
    assert difference(radiograph.pixels, chest) < 0.01
    assert warning in radiograph.warnings[0].message


def test_a_window_clips_as_the_standard_says():
    values = np.tile(np.arange(100, dtype=np.uint16), (64, 1))
    pixels = read_image(dicom_bytes(values, WindowCenter=50, WindowWidth=81))
    np.testing.assert_allclose(pixels[0], np.clip((values[0] - 49.5) / 80 + 0.5, 0, 1), atol=1e-6)


def with_half_a_stream(values, syntax):
    dataset = make_dataset(values, syntax)
    stream = get_frame(dataset.PixelData, 0, number_of_frames=1)
    dataset.PixelData = encapsulate([stream[: len(stream) // 2]])
    return encode(dataset)


def with_private_syntax(values):
    return dicom_bytes(values).replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.113619.5.2\0\0")


def png_claiming(side):
    data = bytearray(picture(np.zeros((64, 64), np.uint8), "PNG"))
    data[16:24] = side.to_bytes(4, "big") * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4, "big")
    return bytes(data)


def tinted(values):
    return np.dstack([eight(values), eight(values) // 3, 255 - eight(values)])


REFUSALS = {
    "empty": (lambda v: b"", NotAnImageError, "empty"),
    "text": (lambda v: b"Dear colleague," * 40, NotAnImageError, "not a DICOM"),
    "report": (
        lambda v: dicom_bytes(v, SOPClassUID=uid.BasicTextSRStorage, Rows=None),
        NotAnImageError,
        "SR",
    ),
    "cut pixels": (lambda v: dicom_bytes(v)[:-999], UnreadableImageError, "cut short"),
    "cut header": (lambda v: dicom_bytes(v)[:400], UnreadableImageError, "cut short"),
    "cut PNG": (lambda v: picture(v, "PNG")[:9999], UnreadableImageError, "cut short"),
    "cut JPEG": (lambda v: picture(eight(v), "JPEG")[:2999], UnreadableImageError, "cut short"),
    "too few columns": (lambda v: dicom_bytes(v, Columns=300), UnreadableImageError, "longer than"),
    "wrong size": (
        lambda v: dicom_bytes(v, uid.JPEGLSLossless, Rows=99),
        UnreadableImageError,
        "size differs",
    ),
    "private syntax": (with_private_syntax, UnreadableImageError, "1.2.840.113619.5.2"),
    "frames": (lambda v: dicom_bytes(v, NumberOfFrames=2), UnsuitableImageError, "2 frames"),
    "pages": (
        lambda v: picture(v, "TIFF", append_images=[Image.fromarray(v)]),
        UnsuitableImageError,
        "frames",
    ),
    "colour DICOM": (lambda v: dicom_bytes(tinted(v)), UnsuitableImageError, "colour"),
    "colour PNG": (lambda v: picture(tinted(v), "PNG"), UnsuitableImageError, "colour"),
    "blank": (lambda v: dicom_bytes(v * 0 + 7), UnsuitableImageError, "blank"),
    "thumbnail": (lambda v: v[:40, :40], UnsuitableImageError, "each side needs 64"),
    "channels first": (lambda v: np.stack([v] * 3), UnsuitableImageError, "2-D"),
    "NaN": (lambda v: np.where(v > 2000, np.nan, v), UnsuitableImageError, "NaN"),
    "huge DICOM": (lambda v: dicom_bytes(v, Rows=65535, Columns=65535), ImageTooLargeError, "limit"),
    "large PNG": (lambda v: png_claiming(8000), ImageTooLargeError, "limit"),
    "huge PNG": (lambda v: png_claiming(60000), ImageTooLargeError, "limit"),
} | {
    f"cut {syntax.keyword}": (
        lambda v, syntax=syntax: with_half_a_stream(v, syntax),
        UnreadableImageError,
        "pixel data",
    )
    for syntax in (uid.JPEGExtended12Bit, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless)
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_give_the_cause(chest, case):
    make, error, message = REFUSALS[case]
    with pytest.raises(error, match=message):
        read_radiograph(make(twelve_bit(chest)))


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "big.dcm").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(ImageTooLargeError, match="bytes"):
        read_radiograph(tmp_path / "big.dcm")


@pytest.mark.parametrize(("megabytes", "message"), [(170, "inflates"), (10, "far more elements")])
def test_a_deflate_bomb_is_refused(chest, megabytes, message):
    data = dicom_bytes(twelve_bit(chest), uid.DeflatedExplicitVRLittleEndian)
    meta_end = 144 + int.from_bytes(data[140:144], "little")
    bomb = zlib.compress(bytes(megabytes * 1_000_000), 1, -zlib.MAX_WBITS)
    with pytest.raises(ImageTooLargeError, match=message):
        read_radiograph(data[:meta_end] + bomb)


def test_the_largest_detectors_are_within_the_limits(chest):
    large = np.asarray(Image.fromarray(chest).resize((6000, 6000), Image.Resampling.NEAREST))
    assert difference(read_image(dicom_bytes(twelve_bit(large))), chest) < 0.03


@pytest.mark.parametrize("shape", [(1030, 1025), (2050, 2049), (2051, 2050), (700, 2300)])
def test_shrinking_averages_blocks(shape):
    values = np.random.default_rng(0).integers(-2000, 30000, shape).astype(">i2")
    expected = Image.fromarray(values.astype("f4")).reduce([max(1, side // 512) for side in shape[::-1]])
    np.testing.assert_allclose(shrink(values), np.asarray(expected), atol=0.01)
    for kind, value in (bool, 1), (np.uint16, 4095), (np.uint16, 65535):  # A shutter's mask must stay exact.
        assert (shrink(np.full(shape, value, kind)) == value).all()


LOSSLESS = [
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.JPEGLSLossless,
    uid.JPEGLossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("kind", ["u2", "i2"])
def test_a_large_image_is_the_same_to_the_bit_in_every_lossless_encoding(chest, syntax, kind):
    large = twelve_bit(np.asarray(Image.fromarray(chest).resize((1100, 1025))).clip(0, 1)) // 2
    values = large + np.random.default_rng(0).integers(0, 200, large.shape, np.uint16)
    tags = {"WindowCenter": 1100, "WindowWidth": 2000}
    if kind == "i2":
        values, tags["WindowCenter"] = values.astype(kind) - 1100, 0
    # JPEG and JPEG-LS know no sign, and hold the bits as they are.
    stored = (values.view("u2") & 4095) if syntax in (uid.JPEGLSLossless, uid.JPEGLossless) else values
    packed = dicom_bytes(stored, syntax, PixelRepresentation=int(kind == "i2"), **tags)
    np.testing.assert_array_equal(read_radiograph(packed, 2).pixels, read_image(dicom_bytes(values, **tags)))


def test_lossless_jpeg_2000_gives_the_findings_of_its_pixels(reporter, shared):
    path = shared / "faults" / "lossless_j2k.dcm"
    (dataset := pydicom.dcmread(path)).decompress()
    assert reporter.generate(path).findings == reporter.generate(dataset).findings


def test_a_large_image_gives_like_findings_windowed_before_or_after_it_is_shrunk(reporter):
    values = 4095 - (pydicom.dcmread(PACKAGED / "RG1_UNCR.dcm").pixel_array >> 3)
    sources = [np.clip(values, 700, 3699), dicom_bytes(values, WindowCenter=2200, WindowWidth=3000)]
    probabilities = [[f.probability for f in reporter.generate(source).findings] for source in sources]
    assert np.ptp(probabilities, axis=0).max() <= 0.05


def test_padding_is_not_averaged_into_a_large_image(chest):
    values = np.pad(twelve_bit(np.kron(chest, np.ones((3, 3)))) // 2, 33, constant_values=4095)
    dataset = make_dataset(values, uid.JPEG2000Lossless)
    dataset.add_new("PixelPaddingValue", "US", 4095)
    assert read_image(dataset).max() < 2048


def test_bad_header_text_neither_blocks_the_pixels_nor_leaks(chest, caplog):
    data = dicom_bytes(twelve_bit(chest), SpecificCharacterSet="ISO_IR 100", StudyInstanceUID="1.2.3.4.5.6")
    data = data.replace(b"ISO_IR 100", b"SECRET 100").replace(b"1.2.3.4.5.6", b"Secret.Name")
    caplog.set_level(logging.DEBUG)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert difference(read_image(data), chest) < 0.01
        assert not caught
        assert "secret" not in caplog.text.lower()
        pydicom.dcmread(io.BytesIO(data))
        assert caught  # the host's own calls warn as before


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLosslessSV1]
)
def test_many_megabytes_of_pixels_are_read_whole(syntax):
    values = np.random.default_rng(0).integers(0, 4096, (1800, 1800), np.uint16)
    content = dicom_bytes(values, syntax)
    assert len(content) > 2**22
    np.testing.assert_array_equal(read_image(content), read_image(make_dataset(values)))
    with pytest.raises(UnreadableImageError, match="cut short"):
        read_image(content[:-5000])
