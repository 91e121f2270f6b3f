"""A checkpoint of the `paper` preset's size, with random weights. Only its speed means anything."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from kgrrg.trainer.checkpoint import Record, load_checkpoint, round_as_stored, save_checkpoint
from kgrrg.trainer.config import PRESETS
from kgrrg.trainer.model.network import ReportModel, Sizes
from kgrrg.trainer.stages.rounding import activation_ranges
from kgrrg_sdk.bundle.description import Decoding
from kgrrg_sdk.imaging.preprocess import prepare
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.text.vocabulary import SPECIAL_TOKENS

TOKENS = 35
_VOCABULARY = 760  # R2Gen's, for the Indiana reports


@torch.no_grad()
def save_paper_size(folder: Path, studies: Sequence[Sequence[Path]]) -> None:
    """Its gate knows the frontal and lateral views of `studies`, and it always writes `TOKENS` tokens."""
    torch.manual_seed(0)
    shipped, config = load_checkpoint(), PRESETS["paper"]
    size, given = config.vision.image_size, shipped.record
    sizes = Sizes(_VOCABULARY, given.sizes.general_entities, given.sizes.encoder_width, len(studies))
    sizes = replace(sizes, labels=given.sizes.labels)
    model = ReportModel(config, sizes).eval()
    for layer in model.vision.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.clamp_(min=0.1)  # timm starts each residual branch at zero
    model.fusion.general.entities.normal_()
    # A random one would doubt each image, and send it through the encoder again and again.
    model.orientation.load_state_dict(shipped.model.orientation.state_dict())
    round_as_stored(model)
    pixels = torch.from_numpy(
        np.array([[prepare(read_image(path), size).pixels for path in views] for views in studies])
    )
    model.prototypes = F.normalize(model.vision(pixels).embedding.transpose(0, 1), dim=-1)
    description = replace(
        given.description,
        image_size=size,
        vocabulary=(*SPECIAL_TOKENS, *(f"w{number}" for number in range(len(SPECIAL_TOKENS), _VOCABULARY))),
        max_tokens=TOKENS,
        segmenter=None,
        writes_from_facts=False,
        decoding=Decoding(beam=3, min_tokens=TOKENS),
    )
    ranges = activation_ranges(model.vision, pixels[:4].flatten(0, 1)[:, None])
    save_checkpoint(folder, Record(config, sizes, description, ranges), model, shipped.knowledge)
