"""Fine-tune an image encoder on the findings, one image at a time."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.augmentation.transforms import augment
from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.hardware import accelerator, fast_on_cpu
from kgrrg.trainer.engine.loop import Schedule, fit
from kgrrg.trainer.engine.workspace import Slot, Workspace, seed_stage
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg.trainer.stages.images import Images
from kgrrg_sdk.findings.schema import LABELS, MAIN_FINDINGS, label_row

#: For each image, the 14 labels and then the data set's finer codes, each from 0 to 1.
Targets = dict[Path, Tensor]

# Early epochs see smaller images, which teach nearly as much for under half the work.
_SCALES = (2 / 3, 5 / 6, 1.0)
_MAIN_FINDING_WEIGHT = 3.0


class Learner(nn.Module):
    """The encoder with a second head for the finer codes, which is dropped after training."""

    def __init__(self, encoder: VisionEncoder, prevalence: Tensor, frozen: Sequence[nn.Module]) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(True)
        # One spare output keeps the layer valid for a data set without codes.
        self.code_head = nn.Linear(encoder.channels, len(prevalence) - len(LABELS) + 1)
        self.frozen = tuple(stage.requires_grad_(False) for stage in frozen)
        with torch.no_grad():
            self.code_head.bias[:-1].copy_(prevalence[len(LABELS) :].logit(eps=1e-3))

    def forward(self, images: Tensor) -> Tensor:
        """A logit for each target, from `images`: [count, 1, size, size]."""
        for stage in self.frozen:
            stage.eval()
        with fast_on_cpu():
            pooled = self.encoder.pooled(images.to(self.code_head.weight.device))
        pooled = F.dropout(pooled.float(), 0.2, self.training)
        return torch.cat([self.encoder.head(pooled), self.code_head(pooled)[:, :-1]], dim=1)


@dataclass(frozen=True)
class VisionTrainer:
    """Trains copies of `first`: the final encoder, and those of cross-validation.

    `origin` is what `first` depends on. `frozen` names the stages that stay as they are.
    """

    images: Images
    config: Config
    workspace: Workspace
    first: VisionEncoder
    origin: object
    frozen: tuple[str, ...]
    new_head: bool

    def train(
        self, studies: Sequence[Study], targets: Targets, stage: str, epochs: int
    ) -> tuple[Learner, Slot]:
        """The trained network, and the slot that later stages depend on."""
        config, settings = self.config, replace(self.config.vision_training, epochs=epochs)
        frontals = [path for study in studies for path in study.frontals]
        laterals = [path for study in studies for path in study.laterals]
        prevalence = reduce(torch.add, (targets[path] for path in frontals + laterals)) / len(
            frontals + laterals
        )
        weights = torch.ones(len(prevalence), device=accelerator().device)
        weights[[LABELS.index(name) for name in MAIN_FINDINGS]] = _MAIN_FINDING_WEIGHT

        seed_stage(config.seed, stage)
        encoder = copy.deepcopy(self.first)
        if self.new_head:
            encoder.head.bias.data.copy_(prevalence[: len(LABELS)].logit(eps=1e-3))
        learner = Learner(encoder, prevalence, [encoder.get_submodule(name) for name in self.frozen])
        learner.to(memory_format=torch.channels_last)
        scales = (1.0,) if "top" in self.frozen else _SCALES

        def batches_of(epoch: int) -> list[tuple[int, list[Path]]]:
            scale = 1.0 if epoch == epochs - 1 else scales[epoch * len(scales) // epochs]
            drawn = frontals + [path for path in laterals if torch.rand(()) < settings.lateral_share]
            parts = torch.randperm(len(drawn)).tensor_split(max(1, len(drawn) // settings.batch_size))
            return [(round(config.vision.image_size * scale), [drawn[i] for i in part]) for part in parts]

        def loss_of(batch: tuple[int, list[Path]]) -> Tensor:
            size, paths = batch
            logits = learner(augment(self.images.take(paths).to(weights.device), size))
            wanted = torch.stack([targets[path] for path in paths]).to(weights.device)
            return F.binary_cross_entropy_with_logits(logits, wanted, weight=weights)

        schedule = Schedule(
            stage, config.seed, epochs, settings.learning_rate, settings.weight_decay, config.batches_a_step
        )
        shown = (
            self.images.rows(frontals),
            self.images.rows(laterals),
            (targets[p] for p in frontals + laterals),
        )
        slot = self.workspace.slot(
            stage, self.images.slot, self.origin, self.frozen, settings, schedule, *shown
        )
        fit(learner, schedule, slot, self.workspace.curves, batches_of, loss_of)
        return learner.requires_grad_(False), slot


def image_targets(studies: Sequence[Study], least_code_count: int) -> Targets:
    """Each image has its study's labels, and the codes that at least `least_code_count` studies have."""
    counts = Counter(code for study in studies for code in study.codes)
    codes = sorted(code for code, count in counts.items() if count >= least_code_count)
    rows = (
        torch.tensor(label_row(study.labels) + [code in study.codes for code in codes]).float()
        for study in studies
    )
    return {
        path: row
        for study, row in zip(studies, rows, strict=True)
        for path in study.frontals + study.laterals
    }
