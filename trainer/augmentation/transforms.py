"""Random changes to training images. None is a flip, since side matters."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def augment(images: Tensor, size: int, strength: float = 1.0) -> Tensor:
    """Move, turn, zoom and re-tone `images`, [count, 1, side, side] in [-1, 1], and resize to `size`."""

    def spread(limit: float) -> Tensor:
        return (torch.rand(len(images)) * 2 - 1).to(images.device) * limit * strength

    angle, zoom, stretch = spread(math.radians(8)), 1 - 0.03 * strength + spread(0.1), 1 + spread(0.06)
    across, down = zoom * stretch, zoom / stretch
    rows = [
        torch.stack([across * angle.cos(), -down * angle.sin(), spread(0.1)], dim=1),
        torch.stack([across * angle.sin(), down * angle.cos(), spread(0.1)], dim=1),
    ]
    grid = F.affine_grid(torch.stack(rows, dim=1), list(images.shape), align_corners=False)
    moved = F.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)
    if size != images.shape[-1]:
        moved = F.interpolate(moved, size=(size, size), mode="bilinear", antialias=True)
    gamma = spread(0.35).exp().view(-1, 1, 1, 1)
    toned = ((moved + 1) / 2).clamp(0, 1) ** gamma * 2 - 1
    noise = spread(0.03).abs().view(-1, 1, 1, 1) * torch.randn_like(toned)
    return toned * (1 + spread(0.15).view(-1, 1, 1, 1)) + noise


def equalise_ranks(images: Tensor) -> Tensor:
    """Give changed images the flat histogram that preprocessing gives real ones."""
    order = images.flatten(1).argsort(1)
    levels = torch.linspace(-1, 1, order.shape[1]).expand_as(order)
    return torch.empty(order.shape).scatter_(1, order, levels).view_as(images)
