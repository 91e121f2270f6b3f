"""Make a trained network faster, by dropping the hidden channels that the others can stand in for (He et al. 2017).

Chests vary far less than photographs, so many of an ImageNet network's channels repeat each other on them.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from timm.models._efficientnet_blocks import InvertedResidual, SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.checkpoint import Checkpoint, round_as_stored
from kgrrg.trainer.data.study import DataSet
from kgrrg.trainer.engine.workspace import Tensors, Workspace
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.narrowing import blocks_of, keep_channels, width_at
from kgrrg.trainer.model.network import ReportModel
from kgrrg.trainer.stages.images import load_images

_STUDIES = 256
_BATCH, _MOST_CELLS = 16, 400  # of each image, since neighbours say much the same
_RIDGE, _GATE_RIDGE = 1e-4, 0.1  # as shares of the mean variance. A gate has one sample an image.


def pruned(given: Checkpoint, dropped: float, data: DataSet, workspace: Workspace) -> Checkpoint:
    """`given`, without that share of its image encoder's hidden channels. Raises `DataError`."""
    record, model, vision = given.record, given.model, given.record.config.vision
    if vision.hidden_share < 1 or not blocks_of(model.vision.backbone):
        raise DataError("--prune needs a model with a MobileNet or an EfficientNet that has not been pruned")
    config, studies = (
        replace(record.config, vision=replace(vision, hidden_share=1 - dropped)),
        data.with_frontals("train", "extra"),
    )
    sample = studies[:: 1 + len(studies) // _STUDIES]

    def weights() -> Tensors:
        own, images = copy.deepcopy(model), load_images(sample, vision.image, workspace)
        films = images.take([path for study in sample for path in study.views])
        for branch in filter(None, (own.vision, own.vision.high_res)):
            prune(branch.backbone, 1 - dropped, branch.shrunk(films))
        round_as_stored(own)
        return {name: tensor.contiguous() for name, tensor in own.state_dict().items()}

    narrower = ReportModel(config, record.sizes)
    slot = workspace.slot("pruned", given.hash, dropped, [study.id for study in sample])
    narrower.load_state_dict(slot.cached(weights))
    return replace(given, record=replace(record, config=config), model=narrower.eval().requires_grad_(False))


@torch.no_grad()
def prune(backbone: nn.Module, share: float, images: Tensor) -> None:
    """Keep that `share` of each block's hidden channels, refitted to give what the whole block gave for `images`."""
    blocks, first = blocks_of(backbone.eval()), list[Tensor]()
    hook = blocks[0].register_forward_pre_hook(lambda _, inputs: first.append(inputs[0]))
    for batch in images.split(_BATCH):
        backbone(batch.contiguous(memory_format=torch.channels_last))
    hook.remove()
    original, narrowed = first, first
    for block in blocks:
        original = [block(batch) for batch in original]
        # Each block also makes up for what the earlier ones lost.
        wanted = _cells([y - x if block.has_skip else y for x, y in zip(narrowed, original, strict=True)])
        hidden, means = _hidden(block, narrowed)
        kept, gate = _least_replaceable(hidden, wanted, width_at(block, share)), copy.deepcopy(block.se)
        keep_channels(block, kept)
        if isinstance(gate, SqueezeExcite) and isinstance(block.se, SqueezeExcite):
            reduce, given = block.se.conv_reduce, means[:, kept, None, None]
            lost = gate.conv_reduce(means[..., None, None]) - reduce(given)
            weights, bias = _fit(given.flatten(1), lost.flatten(1), _GATE_RIDGE)
            reduce.weight += weights[..., None, None]
            reduce.get_parameter("bias").add_(bias)
        weights, bias = _fit(_hidden(block, narrowed)[0], wanted, _RIDGE)
        norm = block.bn3
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        block.conv_pwl.weight.copy_((weights / scale[:, None])[..., None, None])
        norm.running_mean.copy_((norm.bias - bias) / scale)
        narrowed = [block(batch) for batch in narrowed]


def _hidden(block: InvertedResidual, batches: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """What its last convolution reads, by cell, and what its gate reads, by image."""
    cells, means = [], []
    for batch in batches:
        filtered = block.bn2(block.conv_dw(block.bn1(block.conv_pw(batch))))
        cells.append(_cells([block.se(filtered)]))
        means.append(filtered.mean((2, 3)))
    return torch.cat(cells), torch.cat(means)


def _cells(batches: Sequence[Tensor]) -> Tensor:
    """[cells, channels]."""
    flat = (batch.permute(0, 2, 3, 1).flatten(1, 2) for batch in batches)
    return torch.cat([own[:, :: own.shape[1] // _MOST_CELLS | 1].flatten(0, 1) for own in flat])


def _moments(inputs: Tensor, wanted: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """The inverse of the inputs' covariance, and the least-squares weights: [inputs, outputs]."""
    centred = inputs - inputs.mean(0)
    covariance = (centred.T @ centred).double()
    covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-9)
    inverse = covariance.inverse()
    return inverse, inverse @ (centred.T @ wanted).double()


def _fit(inputs: Tensor, wanted: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    weights = _moments(inputs, wanted, ridge)[1].T.float()
    return weights, wanted.mean(0) - F.linear(inputs.mean(0), weights)


def _least_replaceable(inputs: Tensor, wanted: Tensor, count: int) -> Tensor:
    """The channels that remain when the one whose loss costs least is dropped, again and again."""
    inverse, weights = _moments(inputs, wanted, _RIDGE)
    kept = torch.ones(len(inverse), dtype=torch.bool)
    for _ in range(len(kept) - count):
        dropped = (weights.square().sum(1) / inverse.diagonal()).where(kept, torch.inf).argmin()
        column, kept[dropped] = inverse[:, dropped] / inverse[dropped, dropped], False
        weights.addr_(column, weights[dropped].clone(), alpha=-1)
        inverse.addr_(column, inverse[dropped].clone(), alpha=-1)
    return kept.nonzero()[:, 0]
