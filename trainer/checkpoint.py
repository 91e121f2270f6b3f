"""The checkpoint: what training writes and export reads. `docs/formats.md` describes it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kgrrg.trainer.config import Config
from kgrrg.trainer.errors import CheckpointError
from kgrrg.trainer.model.network import ReportModel, Sizes
from kgrrg.trainer.model.vision import Ranges
from kgrrg_sdk.bundle.contents import DEFAULT_MODEL
from kgrrg_sdk.bundle.description import ModelDescription
from kgrrg_sdk.bundle.manifest import KNOWLEDGE_FILE
from kgrrg_sdk.bundle.migration import upgrade_description
from kgrrg_sdk.bundle.storage import FolderFormat
from kgrrg_sdk.knowledge.base import KnowledgeBase

# Format 1 held only ResNets, cut into three parts of our own.
_FORMAT_1_LAYERS = {
    "stem.0": "conv1",
    "stem.1": "bn1",
    "stem.2": "act1",
    "stem.3": "maxpool",
    "stem.4": "layer1",
    "middle.0": "layer2",
    "middle.1": "layer3",
    "top": "layer4",
}
# In the settings and in the weights' names, up to format 3.
_FORMAT_3_NAMES = {
    "inspector": "orientation",
    "surveyor": "segmenter",
    "survey_training": "segmenter_training",
    "close_up": "high_res",
    "overview": "low_res",
}


def _upgrade_record(record: dict[str, Any], version: int) -> dict[str, str]:
    upgrade_description(record["description"], version)
    if version < 2:
        record["activation_ranges"] = _with_timm_names(record["activation_ranges"], "")
    if version < 4:
        record["config"] = _with_todays_names(record["config"])
        record["sizes"]["equalised_retriever"] = True
    return {}


def _with_todays_names(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    old = re.compile("|".join(_FORMAT_3_NAMES))
    return {
        old.sub(lambda found: _FORMAT_3_NAMES[found[0]], key): _with_todays_names(own)
        for key, own in value.items()
    }


def _with_timm_names(by_layer: dict[str, Any], encoder: str) -> dict[str, Any]:
    """Rename the layers of format 1's image encoder, whose keys start with `encoder`."""

    def renamed(key: str) -> str:
        for old, new in _FORMAT_1_LAYERS.items():
            if f"{key}.".startswith(f"{encoder}{old}."):
                return key.replace(old, f"backbone.{new}", 1)
        return key

    return {renamed(key): value for key, value in by_layer.items()}


CHECKPOINT = FolderFormat(
    "checkpoint", "checkpoint.json", version=4, error=CheckpointError, upgrade=_upgrade_record
)
DEFAULT_CHECKPOINT = DEFAULT_MODEL / "checkpoint"

_WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Record:
    """The content of `checkpoint.json`."""

    config: Config
    sizes: Sizes
    description: ModelDescription
    # Of the vision encoder's layers on training images, so that int8 export needs no pixels.
    activation_ranges: Ranges
    revisions: dict[str, str] = field(default_factory=dict)  # of each pretrained model that was loaded


@dataclass(frozen=True)
class Checkpoint:
    """A trained model."""

    record: Record
    model: ReportModel
    knowledge: KnowledgeBase
    hash: str


def save_checkpoint(folder: Path, record: Record, model: ReportModel, knowledge: KnowledgeBase) -> None:
    """Write the checkpoint whole, or not at all."""
    weights = {name: _as_stored(tensor).cpu().contiguous() for name, tensor in model.state_dict().items()}
    with CHECKPOINT.create(folder) as partial:
        (partial / _WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
        np.savez_compressed(partial / KNOWLEDGE_FILE, allow_pickle=False, **knowledge.to_arrays())
        CHECKPOINT.seal(partial, record)


def load_checkpoint(folder: Path = DEFAULT_CHECKPOINT) -> Checkpoint:
    """Open a checkpoint, with its model on the CPU and ready to evaluate. Nothing is downloaded."""
    stored = CHECKPOINT.open(folder)
    record = stored.content(Record)
    model = ReportModel(record.config, record.sizes)
    weights = safetensors.torch.load(stored.read(_WEIGHTS_FILE))
    if stored.version < 2:
        weights = _with_timm_names(weights, "vision.")
    if stored.version < 4:
        contexts = {name: zeros for name, zeros in model.named_buffers() if name.endswith(".context")}
        weights = contexts | _with_todays_names(weights)
    if model.fusion.details is not None and not record.description.writes_from_facts:
        weights.setdefault("fusion.details", model.fusion.details.detach())  # Earlier decoders had none.
    model.load_state_dict(weights)
    knowledge = KnowledgeBase.from_arrays(stored.arrays(KNOWLEDGE_FILE))
    return Checkpoint(record, model.eval().requires_grad_(False), knowledge, stored.hash)


def round_as_stored(module: nn.Module) -> None:
    """Round the weights as saving will, so that later stages are fitted to the stored ones."""
    module.load_state_dict({name: _as_stored(tensor) for name, tensor in module.state_dict().items()})


def _as_stored(tensor: Tensor) -> Tensor:
    # Halving the matrices halves the file. Biases and statistics are few, and need their range.
    return tensor.to(torch.float16) if tensor.ndim > 1 and tensor.is_floating_point() else tensor
