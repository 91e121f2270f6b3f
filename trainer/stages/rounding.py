"""Prepare the image encoder for int8 while real images are at hand, so that export needs no pixels."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.data.study import Study
from kgrrg.trainer.model.vision import Ranges, VisionEncoder
from kgrrg.trainer.stages.images import Images

_LEVELS = 64  # on each side of zero: the 7-bit grid of `kgrrg.export.int8`
_DAMPING = 0.003
_IMAGES, _BATCH = 128, 8
_COVERED_SHARE = 0.9  # of images; clipping a rare peak costs less than coarser steps everywhere


def sample_images(studies: Sequence[Study], images: Images) -> Tensor:
    """Images from all over `studies`, of both views."""
    paths = [path for study in studies for path in study.views]
    return images.take(paths[:: max(1, len(paths) // _IMAGES) | 1])


@torch.no_grad()
def round_middle_stages(encoder: VisionEncoder, sample: Tensor, kept: int) -> None:
    """Move the convolutions between the stem, or the first `kept` stages, and the last stage onto the int8 grid.

    Rounding each to its nearest level would shift the logits. Here the weights still to be
    rounded make up for each error, as far as their inputs are correlated (GPTQ, Frantar et al. 2022).
    """
    middle = range(max(kept, encoder.stem_stages), encoder.stages - 1)
    layers = {
        name: layer
        for name, layer in encoder.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer.groups == 1
        and encoder.stage_of.get(f"{name}.weight") in middle
    }
    moments: dict[str, Tensor] = {}

    def note(name: str, layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        padding = 0 if isinstance(layer.padding, str) else layer.padding
        patches = F.unfold(inputs[0], layer.kernel_size, layer.dilation, padding, layer.stride)
        patches = patches.transpose(0, 1).flatten(1)
        moments[name] = moments.get(name, 0) + patches @ patches.T

    _watch(encoder, sample, layers, note)
    for name, moment in moments.items():
        weight = layers[name].weight
        weight.copy_(round_with_compensation(weight.flatten(1), moment).view_as(weight))


def round_with_compensation(weights: Tensor, moments: Tensor) -> Tensor:
    """`weights` is [outputs, inputs], and `moments` is the sum of x xᵀ over inputs x."""
    peaks, peak_at = weights.abs().max(1)
    step = peaks.double().clamp(min=1e-30) / _LEVELS
    moments = moments.to(torch.float64, copy=True)
    moments.diagonal().add_(_DAMPING * moments.diagonal().mean() + 1e-12)
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments)), upper=True)
    spread = (spread / spread.diagonal()[:, None]).float()
    levels = (weights.T / step).float().contiguous()
    for column in range(len(levels)):
        # Export takes each output's step from its largest weight, so that one must not move.
        rounded = levels[column].round().clamp(-_LEVELS, _LEVELS)
        rounded = torch.where(peak_at == column, _LEVELS * weights[:, column].sign(), rounded)
        levels[column:].addr_(spread[column, column:], rounded - levels[column])
    return (levels * step).T.float()


@torch.no_grad()
def activation_ranges(encoder: VisionEncoder, sample: Tensor) -> Ranges:
    """The usual extremes of the feature maps that each of the backbone's modules gives."""
    extremes: dict[str, list[Tensor]] = defaultdict(list)

    count = min(len(sample), _BATCH)

    def note(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        # Attention in windows has several rows for each image.
        if isinstance(output, Tensor) and output.ndim > 2 and len(output) % count == 0:
            lowest, highest = output.reshape(count, -1).aminmax(dim=1)
            extremes[name].append(torch.stack([-lowest, highest], dim=1))

    whole_batches = sample[: len(sample) // count * count]
    _watch(encoder, whole_batches, dict(encoder.backbone.named_modules(prefix="backbone")), note)
    usual = {name: torch.cat(values).quantile(_COVERED_SHARE, dim=0) for name, values in extremes.items()}
    return {name: (-below.item(), above.item()) for name, (below, above) in usual.items()}


def _watch(
    encoder: VisionEncoder, sample: Tensor, layers: Mapping[str, nn.Module], note: Callable[..., None]
) -> None:
    hooks = [layer.register_forward_hook(partial(note, name)) for name, layer in layers.items()]
    for batch in sample.split(_BATCH):
        encoder(batch.to(encoder.head.weight.device))
    for hook in hooks:
        hook.remove()
