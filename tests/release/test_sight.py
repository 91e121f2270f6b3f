"""The packaged model puts a finding where it is, however the film is stored, and names what spoils a film."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from dicom_files import dicom_bytes, twelve_bit
from kgrrg_sdk import Reporter
from kgrrg_sdk.formats import to_text
from phantoms import with_fluid

SIDES = {"right": (0.0, 0.47), "left": (0.53, 1.0)}  # where each lies across an upright film


@pytest.fixture(scope="module")
def reporter():
    """Drawn fluid is only somewhat like the real thing."""
    return Reporter(device="cpu", operating_point="sensitive")


def upright(film):
    return film, lambda x, y: (x, y)


def turned(film):
    return np.rot90(film), lambda x, y: (1 - y, x)


def cropped(film):
    """Of a wide black border, on one side."""
    return np.pad(film, ((0, 0), (film.shape[1], 0))), lambda x, y: (2 * x - 1, y)


def shuttered(film):
    rows, columns = film.shape
    edges = {"LeftVertical": 1, "RightVertical": columns, "UpperHorizontal": 1, "LowerHorizontal": rows}
    tags = {f"Shutter{name}Edge": place for name, place in edges.items()}
    stored = dicom_bytes(twelve_bit(np.hstack([film, film[::-1]])), ShutterShape="RECTANGULAR", **tags)
    return stored, lambda x, y: (2 * x, y)


def of_wide_pixels(film):
    return dicom_bytes(twelve_bit(np.repeat(film, 2, axis=0)), PixelSpacing=[0.1, 0.2]), lambda x, y: (x, y)


def effusion_in(report):
    return next(finding for finding in report.findings if finding.name == "effusion")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("store", [upright, turned, cropped, shuttered, of_wide_pixels])
def test_a_finding_keeps_its_side_and_place(reporter, chest, side, store):
    stored, to_upright = store(with_fluid(chest, side))
    effusion = effusion_in(report := reporter.generate(stored))
    assert (effusion.present, effusion.side) == (True, side)
    x, y = to_upright(*effusion.regions[0].point)
    assert SIDES[side][0] < x < SIDES[side][1]
    assert y > 0.35
    assert f", {side}" in to_text(report)


@pytest.mark.parametrize("store", [turned, cropped, shuttered, of_wide_pixels])
def test_the_ratio_and_its_lines_do_not_depend_on_how_the_film_is_stored(reporter, chest, store):
    stored, to_upright = store(chest)
    plain, measured = reporter.generate(chest).measurements, reporter.generate(stored).measurements
    assert measured["cardiothoracic_ratio"] == pytest.approx(plain["cardiothoracic_ratio"], abs=0.015)
    for line in ("heart_line", "thorax_line"):
        across = [to_upright(*end)[0] for end in measured[line]]
        assert across == pytest.approx([x for x, _ in plain[line]], abs=0.02)


def test_a_mirrored_film_gets_no_side(reporter, chest):
    report = reporter.generate(with_fluid(chest, "right")[:, ::-1])
    assert effusion_in(report).regions
    assert not any(finding.side for finding in report.findings)


@pytest.mark.parametrize(
    ("words", "spoil"),
    [
        ("blurred", lambda film: film.filter(ImageFilter.GaussianBlur(3))),
        ("noisy", lambda film: np.asarray(film) + np.random.default_rng(0).normal(0, 20, film.size[::-1])),
        ("burnt out", lambda film: np.minimum(film, np.quantile(film, 0.5))),
        ("over-sharpened", lambda film: film.filter(ImageFilter.UnsharpMask(3, 500, 0))),
        ("tilted", lambda film: film.rotate(20, Image.Resampling.BICUBIC)),
        ("cut off", lambda film: film.crop((film.width // 4, 0, *film.size))),
    ],
)
def test_a_poor_film_is_warned_of_by_name(reporter, chest, words, spoil):
    film = Image.fromarray(np.uint8(255 * chest))
    assert reporter.generate(film).warnings == ()
    assert words in " ".join(reporter.generate(spoil(film)).warnings)
