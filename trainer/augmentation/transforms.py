"""Random changes to training images, which move boxes and masks with them."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

# Each is the most, either way, at a strength of 1.
_DEGREES, _ZOOM, _STRETCH, _LOG_GAMMA, _GAIN, _NOISE = 8, 0.1, 0.06, 0.35, 0.15, 0.03
_SHIFT = 0.05  # of the side
_CLOSER = 0.03  # the mean zoom


class RandomWarp(v2.Transform):  # type: ignore[misc]
    """Moves, turns, zooms, stretches and resizes in one bicubic resampling, with the image's edges drawn out.

    `v2.RandomAffine` is bilinear, which blurs a pleural line, and with padding and cropping costs five times as much.
    """

    _transformed_types = (tv_tensors.Image, tv_tensors.Mask, tv_tensors.BoundingBoxes)

    def __init__(self, size: int, strength: float) -> None:
        super().__init__()
        self.size, self.strength = size, strength

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Tensor]:
        """`affine` takes a place in the result to its source, both from -1 to 1."""
        turn, zoom, stretch, across, down = ((2 * torch.rand(5) - 1) * self.strength).tolist()
        angle, reach = math.radians(_DEGREES * turn), 1 + _ZOOM * zoom - _CLOSER * self.strength
        wide, high = reach * (1 + _STRETCH * stretch), reach / (1 + _STRETCH * stretch)
        cos, sin = math.cos(angle), math.sin(angle)
        affine = torch.tensor(
            [[wide * cos, -high * sin, 2 * _SHIFT * across], [wide * sin, high * cos, 2 * _SHIFT * down]]
        )
        axis = torch.linspace(1 / self.size - 1, 1 - 1 / self.size, self.size)
        grid = axis[:, None] * affine[:, 0] + (axis[:, None, None] * affine[:, 1] + affine[:, 2])
        return {"affine": affine, "grid": grid[None]}

    def transform(self, inpt: Tensor, params: dict[str, Tensor]) -> Tensor:
        """See `v2.Transform`."""
        if isinstance(inpt, tv_tensors.BoundingBoxes):
            return self._boxes(inpt, params["affine"])
        mode, beyond = ("bicubic", "border") if isinstance(inpt, tv_tensors.Image) else ("nearest", "zeros")
        planes = inpt.reshape(1, -1, *inpt.shape[-2:]).float()
        warped = F.grid_sample(planes, params["grid"], mode, beyond, align_corners=False)
        return tv_tensors.wrap(warped.view(*inpt.shape[:-2], self.size, self.size).to(inpt.dtype), like=inpt)

    def _boxes(self, boxes: tv_tensors.BoundingBoxes, affine: Tensor) -> Tensor:
        """The upright boxes around the moved corners of XYXY `boxes`."""
        corners = 2 * boxes.data[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] / boxes.canvas_size[0] - 1
        moved = ((corners - affine[:, 2]) @ affine[:, :2].inverse().T + 1) * self.size / 2
        spans = torch.cat(moved.aminmax(dim=1), dim=1).clamp(0, self.size)
        return tv_tensors.wrap(spans, like=boxes, canvas_size=(self.size, self.size))


class RandomTone(v2.Transform):  # type: ignore[misc]
    """Changes the gamma, gain and noise of images in [-1, 1]."""

    _transformed_types = (tv_tensors.Image,)

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def make_params(self, flat_inputs: list[Any]) -> dict[str, float]:
        """See `v2.Transform`."""
        gamma, gain, noise = ((2 * torch.rand(3) - 1) * self.strength).tolist()
        return {"gamma": math.exp(_LOG_GAMMA * gamma), "gain": 1 + _GAIN * gain, "noise": abs(_NOISE * noise)}

    def transform(self, inpt: Tensor, params: dict[str, float]) -> Tensor:
        """See `v2.Transform`."""
        unit = ((inpt + 1) / 2).clamp(0, 1)
        toned = (2 * unit ** params["gamma"] - 1) * params["gain"]
        return tv_tensors.wrap(toned + params["noise"] * torch.randn_like(toned), like=inpt)


@cache
def augmentation(side: int, size: int, strength: float = 1.0) -> nn.Module:
    """Warps and re-tones a `tv_tensors.Image` of `side` pixels, and resizes it to `size`.

    It also takes a list or dict of the image with its `BoundingBoxes` and `Mask`s.
    """
    shrinking = [v2.Resize((size, size), "bicubic")] if size < side else []  # a warp alone would alias
    return v2.Compose([*shrinking, RandomWarp(size, strength), RandomTone(strength)])


def augment(images: Tensor, strength: float = 1.0, draws: int | None = None) -> Tensor:
    """Change each of `images`, [count, 1, side, side], in its own way; or, faster, in one of `draws` ways."""
    side, draws = images.shape[-1], draws or len(images)
    changed = torch.empty_like(images)
    for draw in range(draws):
        changed[draw::draws] = augmentation(side, side, strength)(tv_tensors.Image(images[draw::draws]))
    return changed


def equalise_ranks(images: Tensor) -> Tensor:
    """Give changed images the flat histogram that preprocessing gives real ones."""
    order = images.flatten(1).argsort(1)
    levels = torch.linspace(-1, 1, order.shape[1]).expand_as(order)
    return torch.empty(order.shape).scatter_(1, order, levels).view_as(images)
