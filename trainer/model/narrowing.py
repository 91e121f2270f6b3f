"""Inverted residual blocks, as MobileNets and EfficientNets have, with fewer hidden channels."""

import torch
from timm.models._efficientnet_blocks import InvertedResidual, SqueezeExcite
from torch import Tensor, nn

_VECTOR = 16  # channels that ONNX Runtime's convolutions take at once, so any fewer cost as much


def blocks_of(backbone: nn.Module) -> list[InvertedResidual]:
    """In the order in which they run."""
    return [block for block in backbone.modules() if isinstance(block, InvertedResidual)]


def width_at(block: InvertedResidual, share: float) -> int:
    """About that `share` of its hidden channels."""
    whole = block.conv_pw.out_channels
    return min(whole, _VECTOR * max(1, round(whole * share / _VECTOR)))


def narrow(backbone: nn.Module, share: float) -> None:
    """Give `backbone` the shape that pruning leaves, so that pruned weights load into it."""
    for block in blocks_of(backbone):
        keep_channels(block, torch.arange(width_at(block, share)))


@torch.no_grad()
def keep_channels(block: InvertedResidual, kept: Tensor) -> None:
    """Drop all other hidden channels, in place."""
    gate = block.se if isinstance(block.se, SqueezeExcite) else None
    for layer in filter(
        None, (block.conv_pw, block.bn1, block.conv_dw, block.bn2, gate and gate.conv_expand)
    ):
        for tensor in (*layer.parameters(), *layer.buffers()):
            tensor.data = tensor[kept] if tensor.ndim else tensor
        setattr(layer, "out_channels" if isinstance(layer, nn.Conv2d) else "num_features", len(kept))
    for layer in filter(None, (block.conv_pwl, gate and gate.conv_reduce)):
        weight = layer.get_parameter("weight")
        weight.data, layer.in_channels = weight[:, kept], len(kept)
    block.conv_dw.in_channels = block.conv_dw.groups = len(kept)
