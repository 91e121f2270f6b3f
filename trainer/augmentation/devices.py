"""Draw wires, catheters, drains, pacemakers and electrodes on a film.

Most pneumothoraces in public sets have been drained, so a network that meets tubes only there learns the tube.
"""

from typing import SupportsInt

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

_CANVAS = 640  # pixels: drawn larger and then shrunk, for smooth edges
_MOST_WIRES, _MOST_ELECTRODES = 7, 4
_DRAIN_SHARE, _CATHETER_SHARE, _PACEMAKER_SHARE = 0.6, 0.3, 0.15
_STEPS = np.linspace(0, 1, 24)[:, None]
_BEZIER = np.array([1, 3, 3, 1]) * _STEPS ** np.arange(4) * (1 - _STEPS) ** np.arange(3, -1, -1)

# The four points of a curve, as shares of the film, on the side that is on the viewer's left; and how far they stray.
_APICAL_DRAIN = ((0.0, 0.7), (0.27, 0.62), (0.2, 0.3), (0.35, 0.15))
_ARCHING_DRAIN = ((0.03, 0.65), (0.2, 0.4), (0.3, 0.0), (0.42, 0.3))
_BASAL_DRAIN = ((0.0, 0.6), (0.2, 0.75), (0.3, 0.6), (0.4, 0.62))
_NECK_CATHETER = ((0.33, 0.0), (0.42, 0.1), (0.43, 0.25), (0.43, 0.45))
_ARM_CATHETER = ((0.0, 0.3), (0.25, 0.1), (0.45, 0.1), (0.44, 0.45))
_PACING_LEAD = ((0.2, 0.3), (0.5, 0.0), (0.35, 0.8), (0.6, 0.68))
_DRAIN_STRAY, _CATHETER_STRAY = 0.06, 0.025


def with_devices(image: Tensor) -> tuple[Tensor, bool]:
    """`image`, [1, side, side] in [-1, 1], with some of each kind; and whether a report would surely name one."""
    random = np.random.default_rng(int(torch.randint(2**31, ())))
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(canvas)
    has_drain, has_catheter, has_pacemaker = random.random(3) < (
        _DRAIN_SHARE,
        _CATHETER_SHARE,
        _PACEMAKER_SHARE,
    )
    if has_drain:
        for _ in range(1 + (random.random() < 0.25)):
            route = (_APICAL_DRAIN, _APICAL_DRAIN, _ARCHING_DRAIN, _BASAL_DRAIN)[random.integers(4)]
            _drain(pen, _near(route, _DRAIN_STRAY, random), random)
    if has_catheter:
        route = (_NECK_CATHETER, _ARM_CATHETER)[random.integers(2)]
        _stroke(pen, _near(route, _CATHETER_STRAY, random), random.integers(2, 6), random.integers(50, 160))
    if has_pacemaker:
        _pacemaker(pen, random)
    width, shade = random.integers(1, 7), random.integers(40, 255)
    for _ in range(random.integers(_MOST_WIRES + 1)):
        wire = _BEZIER @ random.uniform((-0.3, -0.2), (1.3, 1.0), (4, 2)) * _CANVAS
        _stroke(pen, wire, width + random.integers(2), shade * random.uniform(0.6, 1))
    for _ in range(random.integers(-_MOST_ELECTRODES, _MOST_ELECTRODES + 1)):
        centre, radius = random.uniform(0.1, (0.9, 0.7)) * _CANVAS, random.uniform(5, 13)
        pen.ellipse([*centre - radius, *centre + radius], outline=255, width=int(random.integers(3, 9)))
    shadow = torch.from_numpy(np.array(canvas, np.float32))[None] / 255
    # Equalising flattens the brightest parts, so a device shows most over the lungs.
    shadow = F.adaptive_avg_pool2d(shadow, image.shape[-1]) * 0.7 * (1.1 - image).clamp(0, 1.6)
    return image + shadow, bool(has_catheter or has_pacemaker)


def _near(route: tuple[tuple[float, float], ...], stray: float, random: np.random.Generator) -> np.ndarray:
    """A curve like `route`, on either side."""
    points = random.normal(route, stray)
    if random.random() < 0.5:
        points[:, 0] = 1 - points[:, 0]
    return np.asarray(_BEZIER @ points * _CANVAS)


def _drain(pen: ImageDraw.ImageDraw, curve: np.ndarray, random: np.random.Generator) -> None:
    """Two faint walls, and a dense stripe along one, which a side hole breaks near the tip."""
    width, wall = random.integers(5, 19), random.integers(20, 80)
    _stroke(pen, curve, width, wall)
    _stroke(pen, curve, max(1, int(width) - 5), wall * random.uniform(0, 0.6))
    along = np.gradient(curve, axis=0)
    across = along[:, ::-1] * (1, -1) / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-6)
    stripe, hole = curve + across * width / 2 * random.uniform(-1, 1), random.integers(16, 22)
    pen_width, shade = random.integers(1, 4), random.integers(60, 220)
    for part in (stripe[:hole], stripe[hole:]):
        _stroke(pen, part, pen_width, shade)


def _pacemaker(pen: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    """A dense can under one clavicle, or a port's small one, with a lead to the heart."""
    lead, radii = (
        _near(_PACING_LEAD, _CATHETER_STRAY, random),
        random.uniform(12, 45) * random.uniform(0.8, 1.2, 2),
    )
    _stroke(pen, lead, random.integers(2, 5), random.integers(120, 255))
    pen.rounded_rectangle(
        [*lead[0] - radii, *lead[0] + radii], 0.8 * radii.min(), int(random.integers(140, 255))
    )


def _stroke(pen: ImageDraw.ImageDraw, curve: np.ndarray, width: SupportsInt, shade: SupportsInt) -> None:
    pen.line(curve.ravel().tolist(), int(shade), int(width), joint="curve")
