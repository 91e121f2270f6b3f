"""Means over a whole image's pixels, in forms that ONNX Runtime runs several times as fast as its AveragePool."""

from torch import Tensor
from torch.nn import functional as F


def block_means(images: Tensor, side: int) -> Tensor:
    """As `avg_pool2d(images, side)`."""
    if side == 1:
        return images
    whole = images.shape[-1] // side * side
    rows = images[..., :whole, :whole].unflatten(-2, (-1, side)).mean(-2)
    return rows.transpose(-1, -2).unflatten(-2, (-1, side)).mean(-2).transpose(-1, -2)


def local_means(images: Tensor) -> Tensor:
    """As `avg_pool2d(images, 3, 1, 1)`."""
    padded = F.pad(images, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
