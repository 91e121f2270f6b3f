"""Make upright outpatient films look like those of an intensive-care bed, for the gate to accept both."""

import torch
from torch import Tensor
from torch.nn import functional as F

from kgrrg.trainer.augmentation.transforms import equalise_ranks

_CABLES = 10


def as_bedside(chests: Tensor) -> Tensor:
    """Give each of `chests`, [count, 1, side, side], some of haze, strong local contrast and cables."""
    return equalise_ranks(_add_cables(_boost_local_contrast(_add_haze(chests))))


def _amount(chests: Tensor, share: float) -> Tensor:
    """From 0 to 1 for `share` of the images, and 0 for the rest."""
    return torch.rand(len(chests), 1, 1, 1) * (torch.rand(len(chests), 1, 1, 1) < share)


def _add_haze(chests: Tensor) -> Tensor:
    haze = F.interpolate(torch.rand(len(chests), 1, 4, 4), chests.shape[-1], mode="bicubic").clamp(0, 1)
    return chests + haze * _amount(chests, 0.7) * (0.7 - chests).clamp(min=0)


def _boost_local_contrast(chests: Tensor) -> Tensor:
    """As detectors' multi-scale processing does."""
    boosted = chests
    for cells, gain in ((6, 2), (20, 4)):
        coarse = F.interpolate(chests, cells, mode="bilinear", antialias=True)
        detail = chests - F.interpolate(coarse, chests.shape[-1], mode="bicubic")
        boosted = boosted + gain * _amount(chests, 0.7) * detail
    return boosted / boosted.std((1, 2, 3), keepdim=True).clamp(min=1e-6) * 0.6


def _add_cables(chests: Tensor) -> Tensor:
    """Thin bright arcs."""
    count, _, side, _ = chests.shape
    axis = torch.linspace(-1, 1, side)
    x, y, through_x, through_y = 2 * torch.rand(4, count, _CABLES, 1, 1) - 1
    radius = torch.hypot(2 * x - through_x, 2 * y - through_y)
    away = (torch.hypot(axis - 2 * x, axis[:, None] - 2 * y) - radius).abs()
    width = max(0.012, 2 / side)
    shown = torch.rand(count, _CABLES, 1, 1) * (torch.rand(count, _CABLES, 1, 1) < _amount(chests, 0.7))
    return chests + ((1 - away / width).clamp(min=0) * shown).sum(1, keepdim=True) * 0.015 / width
