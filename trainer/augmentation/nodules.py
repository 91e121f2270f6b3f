"""Draw a nodule in a lung. Few real ones are marked, and a drawn one says exactly where to look."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_RADII = (0.012, 0.055)  # of the film's side: from about 9 mm across to 40
_GRID = 40
_LUNGS = (slice(7, 27), slice(7, 33))  # the rows and columns of the grid that can hold them
_LUNG_SHADES = (-0.8, -0.15)


def with_nodule(image: Tensor) -> tuple[Tensor, Tensor] | None:
    """A frontal `image`, [1, side, side] in [-1, 1], with a nodule, and its mask. None if no place looks like lung."""
    coarse = F.adaptive_avg_pool2d(image, _GRID)[0]
    # A lung is dark, and has something brighter on both sides of it, which the air beside the body has not.
    flanks = torch.minimum(coarse.cummax(1).values, coarse.flip(1).cummax(1).values.flip(1))
    is_lung = (coarse > _LUNG_SHADES[0]) & (coarse < _LUNG_SHADES[1]) & (flanks > coarse + 0.4)
    places = is_lung[_LUNGS].nonzero()
    if not len(places):
        return None
    row, column = (places[torch.randint(len(places), ())] + _LUNGS[0].start + torch.rand(2)) / _GRID
    size, density, dome = torch.rand(3).tolist()
    radius, side = _RADII[0] * (_RADII[1] / _RADII[0]) ** size, image.shape[-1]
    axis = (torch.arange(side) + 0.5) / side
    down, across = (axis - row)[:, None], axis - column
    lobes, turns = torch.arange(2, 6)[:, None, None], 2 * math.pi * torch.rand(4, 1, 1)
    outline = 1 + (0.3 * torch.rand(4, 1, 1) / lobes * (lobes * down.atan2(across) + turns).sin()).sum(0)
    thickness = (1 - (down**2 + across**2) / (radius * outline) ** 2).clamp(min=0) ** (0.5 + dome)
    shadow = (0.16 + 0.25 * density) * (1 + size) * thickness
    return image + shadow * (1 - image).clamp(0, 1.5) / 1.5, (thickness > 0)[None].to(torch.uint8)
