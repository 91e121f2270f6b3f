"""The network that looks at the film and not at disease: where lungs and heart are, and what is wrong with the picture.

It is apart from the image encoder, so that fine-tuning on a site's findings leaves it as it is.
"""

from dataclasses import replace
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.config import PRESETS, VisionConfig
from kgrrg.trainer.model.backbone import channels_of, feature_maps, strides_of
from kgrrg.trainer.model.pooling import block_means, local_means
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg_sdk.perception.film import AP_VIEW, CHILD, FAULTS, MIRROR_IMAGE

TRAITS = (*FAULTS, CHILD, AP_VIEW, MIRROR_IMAGE)

_ORGANS, _ORGAN_STRIDE, _WIDTH = 3, 4, 24
_SIDE = 160
_TEXTURE_CHANNELS = (1, 8, 24, 48)


class Segmenter(nn.Module):
    """The low-res branch's backbone, a feature pyramid for the organs, and a small branch for the finest texture."""

    def __init__(self, config: VisionConfig, pretrained: bool = False) -> None:
        super().__init__()
        if config.transformers:  # A second such encoder would double the model, for an easy task.
            shrink = max(1, config.image_size // _SIDE)
            config = replace(PRESETS["compact"].vision, image_size=config.image_size, low_res_shrink=shrink)
        self.shrink = config.low_res_shrink
        plain = replace(config, image_size=config.image_size // self.shrink, places=False, low_res_shrink=1)
        # It is never pruned: that made it worse at seeing mirrored films and children.
        self.encoder = VisionEncoder(replace(plain, hidden_share=1.0), len(TRAITS), pretrained)
        backbone = self.encoder.backbone
        channels = [
            c for c, s in zip(channels_of(backbone), strides_of(backbone), strict=True) if s >= _ORGAN_STRIDE
        ]
        self.laterals = nn.ModuleList(nn.Conv2d(count, _WIDTH, 1) for count in channels)
        self.blends = nn.ModuleList(_convolution(_WIDTH, _WIDTH, 1) for _ in channels)
        self.organ_head = nn.Conv2d(_WIDTH, _ORGANS, 1)
        nn.init.constant_(self.organ_head.get_parameter("bias"), -2)
        # Shrinking hides noise and blur, so this sees every pixel.
        self.texture = nn.Sequential(*(_convolution(*pair, 2) for pair in pairwise(_TEXTURE_CHANNELS)))
        self.texture_head = nn.Sequential(
            nn.BatchNorm1d(_TEXTURE_CHANNELS[-1]), nn.Linear(_TEXTURE_CHANNELS[-1], len(TRAITS))
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The organs' maps and the traits' probabilities, from model input: [count, size, size]."""
        organs, traits = self.logits(pixels[:, None])
        return organs.sigmoid(), traits.sigmoid()

    def logits(self, images: Tensor, outlined: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Of the organs of the `outlined` images, and of the traits of all. `images` is [count, 1, size, size]."""
        maps = feature_maps(self.encoder.backbone, block_means(images, self.shrink))
        maps[-1] = self.encoder.norm(maps[-1])
        cells = None
        for lateral, blend, features in zip(self.laterals[::-1], self.blends[::-1], maps[::-1], strict=False):
            finer = lateral(features[outlined])
            cells = blend(
                finer if cells is None else finer + F.interpolate(cells, finer.shape[-2:], mode="bilinear")
            )
        detail = images - local_means(images)
        traits = self.encoder.head(maps[-1].mean((2, 3))) + self.texture_head(
            self.texture(detail).mean((2, 3))
        )
        return self.organ_head(cells), traits


def _convolution(before: int, after: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
