"""The image encoder, shared by all views, with its finding head (equation 7)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, Self

import torch
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.config import VisionConfig
from kgrrg.trainer.errors import PretrainedModelError, first_line
from kgrrg.trainer.model.backbone import create_backbone, feature_maps, parameter_stages, strides_of

#: By name, the lowest and highest values of a module's output or of a graph's tensor.
Ranges = dict[str, tuple[float, float]]

_STEM_STRIDE = 4
# A coarser map, or one mean over the image, puts a hip nearer than a bedside chest.
_GATE_STRIDE, _GATE_CELLS = 8, 3


class ViewFeatures(NamedTuple):
    """What the encoder makes of each view."""

    tokens: Tensor  # [batch, views, tokens, channels]
    logits: Tensor  # [batch, views, labels]
    embedding: Tensor  # [batch, views, width]: what lies where, which says what kind of picture this is
    maps: Tensor  # [batch, views, cells, labels]: each place's own logits, whose mean is the view's


class VisionEncoder(nn.Module):
    """A timm backbone and a linear head. A stage is all that leads from one feature map to the next.

    Of its `stages`, the first `stem_stages` see only edges and texture, and the gate reads the first `gate_stages`.
    """

    def __init__(
        self, config: VisionConfig, labels: int, pretrained: bool = False, weights: str | None = None
    ) -> None:
        super().__init__()
        self.backbone = create_backbone(config, pretrained, weights)
        self.image_size, self.token_pool = config.image_size, config.token_pool
        strides = strides_of(self.backbone)
        self.stages, self.gate_stages = len(strides), 1 + _gate_map(strides)
        self.stem_stages = max(1, sum(stride <= _STEM_STRIDE for stride in strides))
        self._frozen: list[str] = []
        early, top = self._checked_shapes(config)
        self.channels, self.embedding_width = top[1], early[1] * _GATE_CELLS**2
        self.tokens_per_view = (top[2] // config.token_pool) * (top[3] // config.token_pool)
        # Such networks leave their last normalisation to the classifier, which `features_only` drops.
        layer_normed = any(isinstance(layer, nn.LayerNorm) for layer in self.backbone.modules())
        self.norm = LayerNorm2d(self.channels) if layer_normed else nn.Identity()
        self.head = nn.Linear(self.channels, labels)

    def forward(self, pixels: Tensor) -> ViewFeatures:
        """Encode `pixels`: [batch, views, size, size]."""
        batch, views, height, width = pixels.shape
        maps = feature_maps(self.backbone, pixels.reshape(-1, 1, height, width))
        early, top, labels = maps[self.gate_stages - 1], self.norm(maps[-1]), self.head.out_features
        layout = F.avg_pool2d(early, early.shape[-1] // _GATE_CELLS)[..., :_GATE_CELLS, :_GATE_CELLS]
        tokens = F.avg_pool2d(top, self.token_pool).flatten(2).transpose(1, 2)
        cells = top.flatten(2).transpose(1, 2)
        return ViewFeatures(
            tokens.reshape(batch, views, self.tokens_per_view, self.channels),
            self.head(top.mean((2, 3))).reshape(batch, views, labels),
            layout.reshape(batch, views, self.embedding_width),
            self.head(cells).reshape(batch, views, cells.shape[1], labels),
        )

    def pooled(self, images: Tensor) -> Tensor:
        """The finding head's input for `images`: [count, 1, size, size]."""
        images = images.contiguous(memory_format=torch.channels_last)
        return self.norm(feature_maps(self.backbone, images)[-1]).mean((2, 3))

    def accepts(self, size: int) -> bool:
        """Whether the backbone runs on images of this other size too."""
        try:
            with self._blank(size) as blank, torch.no_grad():
                self.backbone(blank)
        except (AssertionError, RuntimeError, ValueError):
            return False
        return True

    @cached_property
    def stage_of(self) -> dict[str, int]:
        """The stage of each parameter, counted from 0. The head's comes after the last."""
        with self._blank(self.image_size) as blank:
            stages = parameter_stages(self.backbone, blank)
        return (
            {f"backbone.{name}": stage for name, stage in stages.items()}
            | {name: self.stages - 1 for name, _ in self.norm.named_parameters("norm")}
            | {name: self.stages for name, _ in self.head.named_parameters("head")}
        )

    def freeze(self, stages: int) -> Self:
        """Fix the weights and statistics of the first `stages`, and let the rest learn."""
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(self.stage_of[name] >= stages)
        learns = {name: [p.requires_grad for p in part.parameters()] for name, part in self.named_modules()}
        self._frozen = [name for name, flags in learns.items() if flags and not any(flags)]
        return self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """As for any module, but frozen stages go on evaluating."""
        super().train(mode)
        for name in self._frozen:
            self.get_submodule(name).eval()
        return self

    @torch.no_grad()
    def add_labels(self, count: int) -> None:
        """Give the head `count` more outputs, which say nothing yet."""
        self.head.weight = nn.Parameter(F.pad(self.head.weight, (0, 0, 0, count)))
        self.head.bias = nn.Parameter(F.pad(self.head.bias, (0, count)))
        self.head.out_features += count

    @contextmanager
    def _blank(self, size: int) -> Iterator[Tensor]:
        """An image to try the backbone on, while its statistics cannot move."""
        training = self.training
        self.eval()
        try:
            yield torch.zeros(1, 1, size, size, device=next(self.parameters()).device)
        finally:
            self.train(training)

    def _checked_shapes(self, config: VisionConfig) -> tuple[torch.Size, torch.Size]:
        """Of the gate's feature map and of the last one."""
        fault = f"the vision backbone {config.backbone} cannot work on images of {config.image_size} pixels"
        try:
            with self._blank(config.image_size) as blank, torch.no_grad():
                maps = feature_maps(self.backbone, blank)
        except Exception as error:  # Each architecture objects in its own way.
            raise PretrainedModelError(f"{fault}: {first_line(error)}") from error
        early, top = maps[self.gate_stages - 1].shape, maps[-1].shape
        for shape, least in ((early, _GATE_CELLS), (top, config.token_pool)):
            if len(shape) != 4 or not shape[2] == shape[3] >= least:
                raise PretrainedModelError(
                    f"{fault}: a feature map has the shape {list(shape[1:])}, and must be a square of at least "
                    f"{least} cells a side"
                )
        return early, top


def _gate_map(strides: list[int]) -> int:
    """The one nearest the gate's stride. Of a Transformer's many, the one a third of the way through."""
    distances = [abs(math.log2(stride / _GATE_STRIDE)) for stride in strides]
    nearest = [index for index, distance in enumerate(distances) if distance == min(distances)]
    return nearest[len(nearest) // 3]
