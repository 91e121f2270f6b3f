"""Random changes to training images, which move boxes and masks with them. None is a flip, since side matters."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import v2

# Each is the most, either way, at a strength of 1.
_DEGREES, _ZOOM, _STRETCH, _LOG_GAMMA, _GAIN, _NOISE = 8, 0.1, 0.06, 0.35, 0.15, 0.03
_SHIFT = 0.036  # of the side; with the stretched window's own play, 0.05
_CLOSER = 0.03  # the mean zoom
# Undoes the blur of resampling, which in `RandomAffine` is bilinear. The images met in use have none.
_SHARPNESS = 1.5


class PadWithEdges(v2.Pad):  # type: ignore[misc]
    """Draws out an image's edges, and adds nothing to its masks. `v2.Pad` refuses that mode for boxes."""

    def transform(self, inpt: Tensor, params: dict[str, Any]) -> Tensor:
        """See `v2.Transform`."""
        mode = "edge" if isinstance(inpt, tv_tensors.Image) else "constant"
        return v2.functional.pad(inpt, self.padding, padding_mode=mode)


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
        unit = v2.functional.adjust_sharpness(((inpt + 1) / 2).clamp(0, 1), _SHARPNESS)
        toned = (2 * unit ** params["gamma"] - 1) * params["gain"]
        return tv_tensors.wrap(toned + params["noise"] * torch.randn_like(toned), like=inpt)


@cache
def augmentation(side: int, size: int, strength: float = 1.0) -> nn.Module:
    """Moves, turns, zooms, stretches and re-tones a `tv_tensors.Image` of `side` pixels, and resizes it to `size`.

    It also takes a dict of the image with its `BoundingBoxes` and `Mask`s.
    """
    degrees, shift, stretch = _DEGREES * strength, _SHIFT * strength, 1 + _STRETCH * strength
    closest, farthest = (1 + (sign * _ZOOM - _CLOSER) * strength for sign in (-1, 1))
    window = math.ceil(side * stretch)
    # The edges are drawn out as far as a corner of the window can reach, so no flat border appears.
    reach = farthest * (window / 2 + shift * side) * math.sqrt(2) * math.sin(math.radians(45 + degrees))
    margin = math.ceil(reach - side / 2) + 1
    shift *= side / (side + 2 * margin)
    return v2.Compose(
        [
            PadWithEdges(margin),
            v2.RandomAffine(
                degrees, (shift, shift), (1 / farthest, 1 / closest), None, "bilinear", fill=None
            ),
            v2.CenterCrop(window),
            v2.RandomResizedCrop(size, ((side / window) ** 2,) * 2, (stretch**-2, stretch**2), "bicubic"),
            RandomTone(strength),
        ]
    )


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
