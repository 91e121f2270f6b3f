"""Differences of processing, capture and saving, which must not change what the encoder finds."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import gaussian_blur

from kgrrg_sdk.imaging.preprocess import equalise

_SHARES = torch.tensor([0.12, 0.25, 0.15, 0.12, 0.25])  # of the images, in the order that `worn` names them
_BANDS = ((5, 1.5), (16, 2.5), (64, 3.0))  # cells a side, and the most gain of the detail finer than that


def worn(image: Tensor) -> Tensor:
    """`image`, [1, side, side] in [-1, 1], perhaps softer, sharper, noisier, with a label or processed anew."""
    soften, sharpen, noise, label, process = (torch.rand(5) < _SHARES).tolist()
    amount, side = torch.rand(()).item(), image.shape[-1]
    if process:
        image = _processed(image)
    if soften:
        smaller = F.interpolate(
            image[None], round(side * (0.5 + 0.35 * amount)), mode="bilinear", antialias=True
        )
        image = F.interpolate(smaller, side, mode="bilinear")[0]
    elif sharpen and not process:
        image = image + 2.5 * amount * (
            image - gaussian_blur(image, [9, 9], [0.6 + 1.6 * torch.rand(()).item()])
        )
    if noise:
        image = image + 0.1 * torch.rand(()) * torch.randn_like(image)
    return _labelled(image) if label else image


def _processed(image: Tensor) -> Tensor:
    """As detectors' multi-scale processing does: more local contrast, and grain where the body is dense."""
    strength, side, boosted = torch.rand(()), image.shape[-1], image
    for cells, gain in _BANDS:
        coarse = F.interpolate(F.adaptive_avg_pool2d(image, cells)[None], side, mode="bicubic")[0]
        boosted = boosted + strength * gain * torch.rand(()) * (image - coarse)
    boosted = boosted + 0.15 * strength * torch.rand(()) * (image + 1.3) * torch.randn_like(image)
    return torch.from_numpy(equalise(boosted[0].numpy()))[None]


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
