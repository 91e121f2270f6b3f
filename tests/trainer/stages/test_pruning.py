import copy
from dataclasses import replace

import pytest
import torch

from kgrrg.trainer.checkpoint import load_checkpoint
from kgrrg.trainer.config import VisionConfig
from kgrrg.trainer.errors import DataError
from kgrrg.trainer.model.backbone import create_backbone
from kgrrg.trainer.model.narrowing import blocks_of, keep_channels
from kgrrg.trainer.stages.pruning import prune, pruned

CONFIG = VisionConfig("test_efficientnet", 64)


def test_channels_that_repeat_others_go_without_loss_and_the_weights_load_again():
    torch.manual_seed(0)
    backbone, images = create_backbone(CONFIG, False, None), torch.randn(96, 1, 64, 64)
    for block in blocks_of(backbone):
        keep_channels(block, torch.arange(block.conv_pw.out_channels) % 16)
        torch.nn.init.normal_(block.conv_pwl.weight)
    with torch.no_grad():
        for _ in range(40):  # so that its statistics are those of its inputs
            backbone(images[:16])
    narrowed = copy.deepcopy(backbone.eval())
    prune(narrowed, 0.5, images[:80])
    loaded = create_backbone(replace(CONFIG, hidden_share=0.5), False, None).eval()
    loaded.load_state_dict(narrowed.state_dict())
    with torch.no_grad():
        before, after = backbone(images[80:])[-1], loaded(images[80:])[-1]
    assert (before - after).norm() < 0.05 * before.norm()
    assert sum(p.numel() for p in loaded.parameters()) < 0.8 * sum(p.numel() for p in backbone.parameters())


def test_a_model_is_pruned_only_once():
    with pytest.raises(DataError, match="has not been pruned"):
        pruned(load_checkpoint(), 0.5, None, None)
