"""Slight faults of capture and saving, which must not change what the encoder finds."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import gaussian_blur

_SHARE = 0.12  # of the images, for each fault


def worn(image: Tensor) -> Tensor:
    """`image`, [1, side, side] in [-1, 1], perhaps softer, sharper, noisier or with a label in it."""
    soften, sharpen, noise, label = (torch.rand(4) < _SHARE).tolist()
    amount, side = torch.rand(()).item(), image.shape[-1]
    if soften:
        smaller = F.interpolate(
            image[None], round(side * (0.5 + 0.35 * amount)), mode="bilinear", antialias=True
        )
        image = F.interpolate(smaller, side, mode="bilinear")[0]
    elif sharpen:
        image = image + 2 * amount * (image - gaussian_blur(image, [7, 7], [0.6 + torch.rand(()).item()]))
    if noise:
        image = image + 0.1 * torch.rand(()) * torch.randn_like(image)
    return _labelled(image) if label else image


def _labelled(image: Tensor) -> Tensor:
    """A patch like lettering, near the top or the bottom."""
    side = image.shape[-1]
    high, wide, across, down = torch.rand(4).tolist()
    height, width = max(1, round(side * (0.02 + 0.04 * high))), max(1, round(side * (0.03 + 0.2 * wide)))
    left, top = int(across * (side - width)), int((0.3 * down - 0.15) % 1 * (side - height))
    image = image.clone()
    patch = image[:, top : top + height, left : left + width]
    patch.copy_(torch.where(torch.rand_like(patch) < 0.2 + high, 1.0, patch if wide < 0.5 else -1.0))
    return image
