"""Fine-tune an image encoder on the findings, one image at a time."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F

from kgrrg.trainer.config import Config
from kgrrg.trainer.data.study import Study
from kgrrg.trainer.engine.hardware import accelerator, fast_on_cpu, loader_workers
from kgrrg.trainer.engine.loop import Epoch, Schedule, fit
from kgrrg.trainer.engine.workspace import Slot, Tensors, Workspace, seed_stage
from kgrrg.trainer.model.vision import VisionEncoder
from kgrrg.trainer.stages.images import Images
from kgrrg.trainer.stages.labels import Targets
from kgrrg_sdk.findings.schema import NO_FINDING, Schema

Batch = tuple[Tensor, Tensor]  # images and their targets

# Early epochs see smaller images, which teach nearly as much for under half the work.
_SCALES = (2 / 3, 5 / 6)
_MAIN_FINDING_WEIGHT = 3.0
_PROBE_IMAGES, _PROBE_FREEDOM = 2000, 0.05  # scikit-learn's C, for features of unit variance


class Learner(nn.Module):
    """The encoder with a second head for the finer codes, which is dropped after training."""

    def __init__(self, encoder: VisionEncoder, prevalence: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        labels = encoder.head.out_features
        # One spare output keeps the layer valid for a data set without codes.
        self.code_head = nn.Linear(encoder.channels, len(prevalence) - labels + 1)
        with torch.no_grad():
            self.code_head.bias[:-1].copy_(prevalence[labels:].nan_to_num().logit(eps=1e-3))

    def forward(self, images: Tensor) -> Tensor:
        """A logit for each target, from `images`: [count, 1, size, size]."""
        with fast_on_cpu():
            pooled = self.encoder.pooled(images.to(self.code_head.weight.device))
        pooled = F.dropout(pooled.float(), 0.2, self.training)
        return torch.cat([self.encoder.head(pooled), self.code_head(pooled)[:, :-1]], dim=1)


@dataclass(frozen=True)
class VisionTrainer:
    """Trains copies of `first`: the final encoder, and those of cross-validation.

    `origin` is what `first` depends on. Its first `frozen` stages stay as they are, and its head has learnt the
    first `trained_labels` of `schema`.
    """

    images: Images
    config: Config
    workspace: Workspace
    first: VisionEncoder
    origin: object
    frozen: int
    schema: Schema
    trained_labels: int

    def train(
        self, studies: Sequence[Study], targets: Targets, stage: str, epochs: int
    ) -> tuple[Learner, Slot]:
        """The trained network, and the slot that later stages depend on."""
        config, settings = self.config, replace(self.config.vision_training, epochs=epochs)
        frontals = [path for study in studies for path in study.frontals]
        laterals = [path for study in studies for path in study.laterals]
        prevalence = torch.stack([targets[path] for path in frontals + laterals]).nanmean(0)
        weights = torch.ones(len(prevalence), device=accelerator().device)
        weights[[self.schema.names.index(name) for name in self.schema.main_names]] = _MAIN_FINDING_WEIGHT

        encoder = copy.deepcopy(self.first)
        self._start_head(encoder.head, prevalence[: len(self.schema)])
        if 0 < self.trained_labels < len(self.schema):
            self._probe(encoder, frontals[:: 1 + len(frontals) // _PROBE_IMAGES], targets)
        seed_stage(config.seed, stage)
        learner = Learner(encoder.freeze(self.frozen), prevalence)
        learner.to(memory_format=torch.channels_last)
        full = config.vision.image_size
        smaller = [round(full * scale) for scale in _SCALES if self.frozen < encoder.stages]
        sizes = [*filter(encoder.accepts, smaller), full]

        def epoch_of(number: int) -> Epoch[list[Path], Batch]:
            size = full if number == epochs - 1 else sizes[number * len(sizes) // epochs]
            drawn = frontals + [path for path in laterals if torch.rand(()) < settings.lateral_share]
            batches = torch.randperm(len(drawn)).tensor_split(max(1, len(drawn) // settings.batch_size))
            keys = [[drawn[row] for row in rows] for rows in batches]
            return Epoch(keys, partial(_load, self.images, targets, size), loader_workers())

        def loss_of(batch: Batch) -> Tensor:
            images, wanted = batch
            return known_label_loss(learner(images), wanted.to(weights.device), weights)

        schedule = Schedule(
            stage, config.seed, epochs, settings.learning_rate, settings.weight_decay, config.batches_a_step
        )
        shown = (
            self.images.rows(frontals),
            self.images.rows(laterals),
            (targets[p] for p in frontals + laterals),
        )
        slot = self.workspace.slot(
            stage, self.images.slot, self.origin, self.frozen, weights.cpu(), settings, schedule, *shown
        )
        fit(learner, schedule, slot, self.workspace.curves, epoch_of, loss_of)
        return learner.requires_grad_(False), slot

    @torch.no_grad()
    def _start_head(self, head: nn.Linear, prevalence: Tensor) -> None:
        """New labels start at their prevalence. One that is never known gets no gradient, and so stays silent."""
        for row in range(self.trained_labels, len(self.schema)):
            share = prevalence[row]
            if share.isnan():
                head.weight[row] = 0
                share = torch.tensor(0.5 if self.schema.names[row] == NO_FINDING else 0.0)
            head.bias[row] = share.logit(eps=1e-3)

    @torch.no_grad()
    def _probe(self, encoder: VisionEncoder, paths: Sequence[Path], targets: Targets) -> None:
        """Fit the new labels to the features as they are. Fine-tuning is too short and gentle to start them."""
        head, device = encoder.head, accelerator().device
        wanted = torch.stack([targets[path][: len(self.schema)] for path in paths])

        def fitted() -> Tensors:
            encoder.to(device).eval()
            pooled = torch.cat(
                [encoder.pooled(batch.to(device)).cpu() for batch in self.images.batches(paths)]
            )
            encoder.cpu()
            centre, scale = pooled.mean(0), pooled.var(0).mean().sqrt().clamp(min=1e-6)
            for row in range(self.trained_labels, len(self.schema)):
                known = ~wanted[:, row].isnan()
                if len((present := wanted[known, row] > 0.5).unique()) == 2:
                    probe = LogisticRegression(C=_PROBE_FREEDOM, max_iter=1000)
                    probe.fit(((pooled[known] - centre) / scale).numpy(), present.numpy())
                    head.weight[row] = torch.from_numpy(probe.coef_[0]) / scale
                    head.bias[row] = float(probe.intercept_[0]) - head.weight[row] @ centre
            return head.state_dict()

        depends_on = (self.images.slot, self.origin, self.images.rows(paths), wanted, head.bias.detach())
        head.load_state_dict(self.workspace.slot("probe", *depends_on).cached(fitted))


def known_label_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean weighted cross-entropy, to which an unknown target adds nothing."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight=weights * ~targets.isnan())


def _load(images: Images, targets: Targets, size: int, paths: list[Path]) -> Batch:
    return images.augmented(paths, size), torch.stack([targets[path] for path in paths])
