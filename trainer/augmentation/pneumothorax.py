"""Draw a pneumothorax, and the skin fold that is mistaken for one.

Most real ones in public sets are small and drained, so they barely show a network the large, untreated one.
"""

import math

import numpy as np
import torch
from scipy.ndimage import grey_opening
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import gaussian_blur

_LEAST_LUNG, _LEAST_AIR = 0.05, 0.004  # of the film's area
_COLLAPSES = (0.09, 0.65)  # of the lung's width or height
_TO_THE_RIBS = 0.35  # The air reaches a little past the outline, to where its probability is this.
_VESSEL_RADIUS = 1 / 160  # of the side; ribs are wider


def with_pneumothorax(image: Tensor, lung: Tensor) -> tuple[Tensor, Tensor] | None:
    """A frontal `image`, [1, side, side] in [-1, 1], with `lung` collapsed, and a mask of the air.

    `lung` is a map of probabilities, of any side. None if it is too small to collapse.
    """
    side = image.shape[-1]
    lung = F.interpolate(_blurred(lung[None].float(), 0.6)[None], side, mode="bicubic")[0]
    if (lung > 0.5).float().mean() < _LEAST_LUNG:
        return None
    collapse = _COLLAPSES[0] * (_COLLAPSES[1] / _COLLAPSES[0]) ** _uniform(0, 1)
    source = _collapsing(lung[0] > 0.5, collapse)
    ribs = _without_vessels(image)
    moved, vessels = F.grid_sample(torch.cat([lung, image - ribs])[None], source, align_corners=False)[0]
    depth = _depth(moved[None] - _TO_THE_RIBS)
    chest = ((lung - _TO_THE_RIBS / 2) / (0.9 - _TO_THE_RIBS / 2)).clamp(0, 1)
    inside = (depth + 0.5).clamp(0, 1)
    if (air := (lung > _TO_THE_RIBS) & (depth < 0)).float().mean() < _LEAST_AIR:
        return None

    coarse = F.interpolate(F.adaptive_avg_pool2d(ribs, 16)[None], side, mode="bicubic")[0]
    opacity = (coarse - coarse[lung > 0.5].min()).clamp(min=0)
    darker = _uniform(0.02, 0.14) * (1 + collapse) + _uniform(0, 0.5) * opacity
    empty = ribs + _uniform(0.15, 0.7) * (image - ribs) - darker
    denser = _uniform(0, 0.7) * collapse**1.5 * (1 - (-depth.clamp(min=0) / _uniform(2, 25)).exp())
    pleura = _uniform(0.02, 0.2) * (-((depth / _uniform(0.6, 1.1)) ** 2)).exp() * _patches(side)
    drawn = empty.lerp(image.lerp(ribs + vessels, _uniform(0.3, 1)) + denser, inside) + pleura
    return _equalised_like(image.lerp(drawn, chest), image), air.to(torch.uint8)


def with_skin_fold(image: Tensor, lung: Tensor) -> Tensor:
    """`image` with a broad shadow that ends sharply over `lung`. Vessels run on past its edge."""
    side = image.shape[-1]
    if not len(places := (lung > 0.5).nonzero()):
        return image
    row, column = ((places[torch.randint(len(places), ())] + 0.5) / len(lung)).tolist()
    axis, turn = (torch.arange(side) + 0.5) / side, _uniform(-0.6, 0.6)
    down, outwards = (axis - row)[:, None], (axis - column) * math.copysign(1, column - 0.5)
    along = down * math.cos(turn) + outwards * math.sin(turn)
    depth = down * math.sin(turn) - outwards * math.cos(turn) - _uniform(0, 1.5) * along**2
    profile = (depth * side / _uniform(1, 3)).clamp(0, 1) * (-depth.abs() / _uniform(0.02, 0.08)).exp()
    shadow = _uniform(0.08, 0.3) * profile * (-((along / _uniform(0.1, 0.3)) ** 2)).exp()
    return _equalised_like(image + shadow * (1 - image).clamp(0, 1), image)


def _collapsing(lung: Tensor, collapse: float) -> Tensor:
    """Where each pixel comes from, as `grid_sample` takes it. The lung falls down and inwards, towards its root."""
    side = len(lung)
    places = 2 * (lung.nonzero() + 0.5) / side - 1
    top, bottom = places[:, 0].aminmax()
    across = places[:, 1]
    inner = across.max() if across.mean() < 0 else across.min()
    root = torch.stack([inner, top.lerp(bottom, _uniform(0.55, 1))])
    shares = torch.tensor([_uniform(0.3, 1), _uniform(0.4, 1)])
    axis = (2 * torch.arange(side) + 1) / side - 1
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    lobes = F.interpolate(torch.randn(1, 2, 7, 7), side, mode="bicubic").permute(0, 2, 3, 1)
    return root + (grid - root) / (1 - collapse * shares / shares.max()) + 0.07 * collapse * lobes


def _without_vessels(image: Tensor) -> Tensor:
    """A morphological opening, which takes away thin bright lines."""
    radius = max(1, round(_VESSEL_RADIUS * image.shape[-1]))
    return _blurred(torch.from_numpy(grey_opening(image[0].numpy(), 2 * radius + 1))[None], radius / 3)


def _depth(levels: Tensor) -> Tensor:
    """About how many pixels each place lies inside the line where `levels` is 0."""
    slope = torch.hypot(*torch.gradient(levels, dim=(1, 2)))
    return (levels / slope.clamp(min=1e-3)).clamp(-30, 30)


def _patches(side: int) -> Tensor:
    """A real pleural line fades in and out."""
    return F.interpolate(0.3 + torch.rand(1, 1, 8, 8), side, mode="bilinear")[0]


def _equalised_like(changed: Tensor, image: Tensor) -> Tensor:
    """Else the histogram alone would give the change away."""
    equalised = np.empty(image.numel(), np.float32)
    equalised[changed.numpy().argsort(None)] = np.sort(image.numpy(), None)
    return torch.from_numpy(equalised).view_as(image)


def _blurred(image: Tensor, sigma: float) -> Tensor:
    return torch.as_tensor(gaussian_blur(image, 2 * math.ceil(2 * sigma) + 1, sigma))


def _uniform(least: float, most: float) -> float:
    return least + (most - least) * torch.rand(()).item()
