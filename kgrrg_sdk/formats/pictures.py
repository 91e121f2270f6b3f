"""A view as the model saw it, for people, and heat maps over it."""

import numpy as np
from PIL import Image

from kgrrg_sdk.formats.originals import Original
from kgrrg_sdk.imaging.preprocess import robust_range
from kgrrg_sdk.report import Finding, View

_LONGER_SIDE, _MAP_SIDE = 720, 360
_FULL_HEAT = 6.0  # log-odds above the threshold. A weaker map stays faint, and is not stretched to look sure.
_COOL, _HOT, _OPACITY = np.array([235, 50, 20]), np.array([255, 225, 60]), 0.7


def picture_of(original: Original) -> Image.Image:
    """Cropped and put right as for the model, but in its own proportions and contrast."""
    view, radiograph = original.view, original.radiograph
    left, top, right, bottom = np.rint(
        np.multiply(view.geometry.crop, radiograph.pixels.shape[::-1] * 2)
    ).astype(int)
    cropped = radiograph.pixels[top:bottom, left:right]
    low, high = robust_range(cropped)
    grey = np.clip((cropped - low) / (high - low), 0, 1)
    size = np.multiply(cropped.shape, radiograph.shape) / radiograph.pixels.shape
    rows, columns = np.maximum(1, np.round(size * _LONGER_SIDE / size.max())).astype(int).tolist()
    picture = Image.fromarray(np.round(255 * (1 - grey if view.inverted else grey)).astype(np.uint8))
    return picture.resize((columns, rows), Image.Resampling.LANCZOS).rotate(-90 * view.turns, expand=True)


def with_heat(picture: Image.Image, view: View, finding: Finding) -> Image.Image:
    """Colour the places whose own score for `finding` is above its threshold."""
    assert finding.threshold is not None
    picture = picture.copy()
    picture.thumbnail((_MAP_SIDE, _MAP_SIDE))
    above = np.array(view.heat_maps[finding.name]) - np.log(finding.threshold / (1 - finding.threshold))
    smooth = Image.fromarray(above.astype(np.float32)).resize(picture.size, Image.Resampling.BICUBIC)
    heat = np.clip(np.asarray(smooth) / max(_FULL_HEAT, above.max()), 0, 1)[..., None]
    colour, cover = _COOL + (_HOT - _COOL) * heat**2, _OPACITY * heat
    return Image.fromarray((np.asarray(picture)[..., None] * (1 - cover) + colour * cover).astype(np.uint8))
