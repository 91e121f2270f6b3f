"""The image encoder, shared by all views, with its finding head (equation 7)."""

from typing import NamedTuple, cast

import timm
import torch
from safetensors import SafetensorError
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.config import VisionConfig
from kgrrg.trainer.errors import PretrainedModelError
from kgrrg_sdk.findings.schema import LABELS

# On each side. Later stages, or one mean over the image, put a hip nearer than a bedside chest.
_LAYOUT_CELLS = 3

#: The encoder's stages, and those of them that the gate reads.
STAGES, GATE_STAGES = ("stem", "middle", "top"), ("stem", "middle.0")


class ViewFeatures(NamedTuple):
    """What the encoder makes of each view."""

    tokens: Tensor  # [batch, views, tokens, channels]
    logits: Tensor  # [batch, views, labels]
    embedding: Tensor  # [batch, views, width]: what lies where, which says what kind of picture this is
    maps: Tensor  # [batch, views, cells, labels]: each place's own logits, whose mean is the view's


class VisionEncoder(nn.Module):
    """A ResNet on one grey channel."""

    def __init__(self, config: VisionConfig, pretrained: bool = False, weights: str | None = None) -> None:
        super().__init__()
        try:
            source = {"file": weights} if weights else None
            backbone = timm.create_model(
                config.backbone, pretrained, pretrained_cfg_overlay=source, in_chans=1, num_classes=0
            )
        except (OSError, RuntimeError, SafetensorError) as error:
            raise PretrainedModelError(
                f"cannot load the vision backbone {weights or 'timm/' + config.backbone}; give a folder that holds "
                f"it with --backbone. The cause: {str(error).strip().splitlines()[0]}"
            ) from error
        if not isinstance(backbone, ResNet):
            raise PretrainedModelError(f"the vision backbone must be a ResNet, and {config.backbone} is not")
        self.stem = nn.Sequential(
            backbone.conv1, backbone.bn1, backbone.act1, backbone.maxpool, backbone.get_submodule("layer1")
        )
        self.middle = nn.Sequential(backbone.get_submodule("layer2"), backbone.get_submodule("layer3"))
        self.top = backbone.get_submodule("layer4")
        self.channels: int = backbone.num_features
        self.embedding_width = cast(int, backbone.feature_info[-3]["num_chs"]) * _LAYOUT_CELLS**2
        self.token_pool = config.token_pool
        self.head = nn.Linear(self.channels, len(LABELS))

    def forward(self, pixels: Tensor) -> ViewFeatures:
        """Encode `pixels`: [batch, views, size, size]."""
        batch, views, height, width = pixels.shape
        early = self.middle[0](self.stem(pixels.reshape(-1, 1, height, width)))
        top = self.top(self.middle[1](early))
        layout = F.avg_pool2d(early, early.shape[-1] // _LAYOUT_CELLS)[..., :_LAYOUT_CELLS, :_LAYOUT_CELLS]
        tokens = F.avg_pool2d(top, self.token_pool).flatten(2).transpose(1, 2)
        return ViewFeatures(
            tokens.reshape(batch, views, tokens.shape[1], self.channels),
            self.head(top.mean((2, 3))).reshape(batch, views, len(LABELS)),
            layout.reshape(batch, views, self.embedding_width),
            self.head(top.flatten(2).transpose(1, 2)).reshape(batch, views, top.shape[-1] ** 2, len(LABELS)),
        )

    def pooled(self, images: Tensor) -> Tensor:
        """The finding head's input for `images`: [count, 1, size, size]."""
        images = images.contiguous(memory_format=torch.channels_last)
        return self.top(self.middle(self.stem(images))).mean((2, 3))
