"""Any timm or `transformers` network as a list of feature maps, one for each of its stages."""

from typing import Any, cast

import timm
import torch
from torch import Tensor, nn

from kgrrg.trainer.config import VisionConfig
from kgrrg.trainer.errors import PretrainedModelError, first_line
from kgrrg.trainer.model.hugging_face import TransformersBackbone
from kgrrg.trainer.model.narrowing import narrow
from kgrrg.trainer.model.revisions import PINNED


def create_backbone(config: VisionConfig, pretrained: bool, weights: str | None) -> nn.Module:
    """timm's `features_only` form of the network, on one grey channel."""
    if config.transformers:
        try:
            return TransformersBackbone(config, pretrained)
        except Exception as error:  # As below.
            raise PretrainedModelError(
                f"cannot load the vision backbone {config.backbone} for images of {config.image_size} pixels: "
                f"{first_line(error)}"
            ) from error
    options: dict[str, Any] = {"features_only": True, "in_chans": 1}
    if weights:
        options["pretrained_cfg_overlay"] = {"file": weights}
    try:
        published = timm.models.get_pretrained_cfg(config.backbone)
        if not weights and (commit := PINNED.get(repository := hub_name(config.backbone))):
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{commit}"}
        if published and published.fixed_input_size:
            options["img_size"] = config.image_size
        backbone = timm.create_model(config.backbone, pretrained, **options)
        # Unless asked, a plain Transformer gives only its last few blocks.
        if len(stages := cast(Any, backbone.feature_info).info) > len(strides_of(backbone)):
            backbone = timm.create_model(config.backbone, pretrained, out_indices=len(stages), **options)
    except Exception as error:  # A thousand architectures, a hub and a file can raise anything.
        cure = "give --backbone another of timm's names, or a folder that holds the model"
        raise PretrainedModelError(
            f"cannot load the vision backbone {weights or 'timm/' + config.backbone} for images of "
            f"{config.image_size} pixels; {cure}. The cause: {first_line(error)}"
        ) from error
    if config.hidden_share < 1:
        narrow(backbone, config.hidden_share)
    return backbone


def hub_name(backbone: str) -> str:
    """The repository that holds its weights."""
    published = timm.models.get_pretrained_cfg(backbone)
    return (published and published.hf_hub_id) or backbone.rpartition(":")[2]


def strides_of(backbone: nn.Module) -> list[int]:
    """Of each feature map, in pixels."""
    return cast(Any, backbone.feature_info).reduction()


def channels_of(backbone: nn.Module) -> list[int]:
    """Of each feature map."""
    return cast(Any, backbone.feature_info).channels()


def feature_maps(backbone: nn.Module, images: Tensor) -> list[Tensor]:
    """Each is [count, channels, height, width], whatever layout the network works in."""
    maps = backbone(images)
    if getattr(backbone, "output_fmt", None) == "NHWC":
        return [cells.permute(0, 3, 1, 2) for cells in maps]
    return maps


def parameter_stages(backbone: nn.Module, images: Tensor) -> dict[str, int]:
    """For each parameter, the first feature map that depends on it. Names would not tell, so autograd does."""
    leaves = {name: parameter.detach().requires_grad_() for name, parameter in backbone.named_parameters()}
    with torch.enable_grad():
        maps = torch.func.functional_call(backbone, leaves, images)
    stage_of, seen = dict[int, int](), set[object]()
    for stage, cells in enumerate(maps):
        waiting = [cells.grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                if hasattr(node, "variable"):
                    stage_of[id(node.variable)] = stage
    return {name: stage_of.get(id(leaf), len(maps) - 1) for name, leaf in leaves.items()}
